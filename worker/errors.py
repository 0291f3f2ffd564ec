"""Exceptions that distinguish a failed submission from an error in the judge."""

from reference.result import Verdict
from reference.workload import Case


class SubmissionError(Exception):
    """The submission failed with `verdict`. `message` is shown to the student."""

    def __init__(self, verdict: Verdict, message: str, case: Case | None = None) -> None:
        super().__init__(message)
        self.verdict, self.message, self.case = verdict, message, case

    def attach_case(self, case: Case, note: str = "") -> "SubmissionError":
        """Return this error with `case` attached and named in the message, followed by `note`."""
        if self.verdict is Verdict.COMPILE_ERROR:
            return self
        return SubmissionError(self.verdict, f"{case.name}{note} failed ({case.shape}). {self.message}", case)


class JudgeError(Exception):
    """Grading failed because of the judge or its machine. The run is retried and gets no verdict."""
