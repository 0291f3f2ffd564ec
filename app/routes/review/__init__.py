"""Routes for staff decisions, regrades and finalising."""
