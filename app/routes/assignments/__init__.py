"""Routes for assignments."""
