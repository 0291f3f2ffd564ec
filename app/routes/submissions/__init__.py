"""Routes for submissions."""
