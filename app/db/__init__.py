"""The query cache, the audit log, the course lock and the base classes of jobs."""
