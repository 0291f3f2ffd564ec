"""Grading queued runs. The queue is in the database; Celery only notifies workers that it has changed."""
