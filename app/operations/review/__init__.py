"""Staff review of results: decisions on submissions, regrades and finalising."""
