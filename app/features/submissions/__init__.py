"""Admitting, storing and querying submissions."""
