"""Archiving a term and starting the next."""
