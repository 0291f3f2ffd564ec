"""Finding submissions that are near-copies of each other or of a public solution."""
