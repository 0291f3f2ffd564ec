"""Routes for autograders."""
