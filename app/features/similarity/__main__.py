"""The child process of `subprocess_runner.py`.

It unpickles a comparison function and its inputs from stdin, and pickles the result to stdout.
"""

import os
import pickle
import sys
from collections.abc import Iterator

from app.features.similarity.records import ComparedSubmission


def read_submissions() -> Iterator[ComparedSubmission]:
    while submission := pickle.load(sys.stdin.buffer):
        yield submission


if __name__ == "__main__":
    os.nice(10)
    compare = pickle.load(sys.stdin.buffer)
    pickle.dump(compare(read_submissions()), sys.stdout.buffer)
