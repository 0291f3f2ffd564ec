"""Routes for extensions and point adjustments."""
