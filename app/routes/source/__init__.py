"""Routes for source."""
