"""Changing an assignment's settings."""
