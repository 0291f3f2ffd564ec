"""The backend-independent judge: it builds, tests and times one submission."""
