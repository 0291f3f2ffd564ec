"""`kernelrank worker` with a GPU's two threads, which dies as it judges a kernel marked POISON."""

import os
import signal
import threading

from cli.main import main
from worker.tasks import celery_worker as tasks

grading_barrier = threading.Barrier(int(os.environ["CONCURRENT_RUN_COUNT"]))
grade = tasks.grade_submission


def grade_or_crash(spec, sources, **options):
    grading_barrier.wait()
    if b"POISON" in sources[spec.files.kernel]:
        os.kill(os.getpid(), signal.SIGKILL)
    return grade(spec, sources, **options)


if __name__ == "__main__":
    tasks.grade_submission, tasks.THREADS_BY_DEVICE_KIND["cpu"] = grade_or_crash, 2
    main()
