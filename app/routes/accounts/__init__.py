"""Routes for accounts."""
