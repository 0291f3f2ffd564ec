"""HTTP routes: pages and the REST API."""
