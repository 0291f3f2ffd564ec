"""The `kernelrank` command. Each subcommand imports what it needs when it runs."""

import os

# This must be set before NumPy is imported. OpenBLAS's threads spin between calls, which would disturb
# timings on a CPU device, and they can deadlock when another thread forks.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
