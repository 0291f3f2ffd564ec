"""The queue of runs: claiming, scheduling and batches."""
