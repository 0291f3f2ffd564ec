"""The result of judging a submission, as returned by `kernelrank grade --json` and the API."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from reference.ansi import strip_ansi
from reference.redaction import redact_legacy_result

ProgramText = Annotated[str, AfterValidator(strip_ansi)]
"""Text that may quote a program. Escape sequences are removed from new and stored results alike."""


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Verdict(StrEnum):
    CORRECT = "correct"
    WRONG_ANSWER = "wrong_answer"
    COMPILE_ERROR = "compile_error"
    CRASHED = "crashed"
    TIME_LIMIT = "time_limit"
    MEMORY_LIMIT = "memory_limit"
    NO_DEVICE_WORK = "no_device_work"

    @property
    def label(self) -> str:
        return self.replace("_", " ").capitalize()


class FlagKind(StrEnum):
    HOST_ASSISTED = "host_assisted"
    UNDER_FLOOR = "under_floor"
    CLOCK_MISMATCH = "clock_mismatch"
    DISTURBED = "disturbed"
    NEAR_COPY = "near_copy"


class Flag(FrozenModel):
    """An observation for staff to review. A flag changes neither the verdict nor the points."""

    kind: FlagKind
    message: str


class ErrorLevel(StrEnum):
    """The fraction of wrong elements in one cell of an `ErrorMap`."""

    NONE = "0"
    FEW = "1"
    MANY = "2"
    MOST = "3"
    NOT_FINITE = "n"


class MapAxis(FrozenModel):
    name: str
    size: int
    cells: str
    """One `ErrorLevel` character for each range of indices, aggregated over all the other axes."""


class ErrorMap(FrozenModel):
    """Where an output is wrong. Each cell is one character for its share of wrong elements: `0` for none, `1`
    for under a quarter, `2` for under three quarters and `3` for more. `n` means a NaN or an infinity."""

    summary: str
    axes: list[MapAxis]
    grid: list[str]
    """The rows of cells of the last two axes, aggregated over the others. Empty for a 1-D output."""


class Outcome(FrozenModel):
    """The outcome of one test. `message` is empty if it passed."""

    name: str
    passed: bool
    shape: str
    message: ProgramText = ""
    error_map: ErrorMap | None = None
    """Set only for the first few tests with a wrong answer."""
    secret: bool = False
    """Of the secret tests, only the first that failed has its real shape, its own message and a map."""


class DeviceWork(FrozenModel):
    """One kernel, or one kind of copy or fill, within a timed layer."""

    name: str
    launches: int
    time_ms: float
    share: float
    """Its fraction of the device time of all layers, from 0 to 1."""
    global_size: list[int]
    local_size: list[int]
    """The sizes are those of the first launch; empty for a copy or fill, or if the driver chose them."""
    gflops: float | None
    """The layer's operations divided by this kernel's time; null for a copy or fill, or above the peak."""


class LayerTime(FrozenModel):
    name: str
    shape: str
    kernel_ms: float
    host_ms: float
    gflops: float
    host_assisted: bool
    kernels: list[DeviceWork]


class Result(FrozenModel):
    verdict: Verdict
    message: ProgramText
    tests: list[Outcome] = []
    accuracy: float | None = None
    time_ms: float | None = None
    """The ranked time, `kernel_ms` + `host_ms`. Null unless the verdict is `correct`."""
    kernel_ms: float | None = None
    host_ms: float | None = None
    samples_ms: list[float] = []
    discarded_ms: list[float] = []
    """Samples that were discarded and repeated, because the device was disturbed."""
    spread: float | None = None
    """The relative range of `samples_ms`: (maximum - minimum) / median."""
    layers: list[LayerTime] = []
    peak_gflops: float | None = None
    """An upper estimate of the device's peak float32 throughput."""
    points: float = 0
    """Tier points, before any rank bonus."""
    device: str
    driver: str = ""
    flags: list[Flag] = []
    diagnostics: list[ProgramText] = []
    """What Oclgrind found in a failing submission."""
    output: ProgramText = ""
    """The start and end of what the program and its kernels printed, without the hidden secret tests."""

    @model_validator(mode="before")
    @classmethod
    def redact_legacy_fields(cls, fields: object) -> object:
        """Stored results never change, so those that predate redaction are redacted on every read."""
        return redact_legacy_result(fields) if isinstance(fields, dict) else fields


def has_copy_flag(flags: Iterable[Flag]) -> bool:
    return any(flag.kind is FlagKind.NEAR_COPY for flag in flags)
