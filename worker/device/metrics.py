"""The metrics that the device server reports to the judge for one call of the student's function."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from worker.device.span import Span

_MAX_ERRORS = 3
_MAX_COMMAND_NAMES = 256


@dataclass
class CommandMetrics:
    """The totals of all launches of one kernel or of one kind of transfer."""

    name: str
    is_kernel: bool
    global_size: Sequence[int]
    local_size: Sequence[int]
    launches: int = 0
    time_ns: int = 0


@dataclass
class CallMetrics:
    """The field names are the keys of the JSON report that worker/judge/server.py validates."""

    work: dict[tuple[str, bool], CommandMetrics] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    build_log: str | None = None
    """The log of the last build that failed."""
    build_ns: int = 0
    out_of_memory: bool = False
    execution_error: str | None = None
    has_protocol_error: bool = False

    def record_command(
        self, name: str, span: Span, global_size: Sequence[int] = (), local_size: Sequence[int] = ()
    ) -> None:
        """Add the duration of `span` to the device time recorded under `name`.

        Only kernels have a `global_size`.
        """
        key = (name[:200] if len(self.work) < _MAX_COMMAND_NAMES else "others", bool(global_size))
        totals = self.work.setdefault(key, CommandMetrics(*key, global_size, local_size))
        totals.launches += 1
        totals.time_ns += max(0, span.end_ns - span.start_ns)

    def record_error(self, error: str) -> None:
        """Record `error`, keeping at most `_MAX_ERRORS` distinct errors.

        Keep the first errors, which cause the later ones, and the last, which may have ended the program.
        """
        if error not in self.errors:
            self.errors[_MAX_ERRORS - 1 :] = [error]

    def build_report(self) -> dict[str, object]:
        return vars(self) | {"work": [asdict(totals) for totals in self.work.values()]}
