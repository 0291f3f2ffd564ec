"""Routes for the course's settings, terms and archive."""
