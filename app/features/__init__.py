"""The rules and queries of one subject each."""
