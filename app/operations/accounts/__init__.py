"""Merging accounts."""
