"""The judge's entry points with the `backend` argument supplied."""

from worker.backends.selection import select_backend
from worker.judge import grading


def grade_submission(*arguments, **options):
    return grading.grade_submission(*arguments, backend=select_backend(), **options)


def prepare_assignment(*arguments, **options):
    return grading.prepare_assignment(*arguments, backend=select_backend(), **options)


def find_devices(*arguments, **options):
    return grading.find_devices(*arguments, backend=select_backend(), **options)
