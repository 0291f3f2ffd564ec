"""Routes for similarity."""
