"""An assignment's rules, read from the `spec.toml` in its directory."""

import re
import tomllib
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)

from reference.errors import SetupError

BUNDLED = Path(__file__).parent / "assignments"
_KEY_ERROR_MESSAGES = {
    "missing": "this key is required",
    "extra_forbidden": "unknown key",
    "model_type": "must be a table",
}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Tier(Section):
    under_ms: PositiveFloat
    points: NonNegativeFloat


class BonusBand(Section):
    through_rank: PositiveInt
    points: NonNegativeFloat


class Files(Section):
    host: str
    kernel: str
    kernel_folder: str
    """Where the host program finds the kernel file, relative to its working directory."""

    @field_validator("kernel_folder")
    @classmethod
    def validate_kernel_folder(cls, path: str) -> str:
        if path.startswith("/") or ".." in PurePosixPath(path).parts:
            raise ValueError('name a folder within the working directory, such as "src"')
        return path

    @property
    def names(self) -> tuple[str, str]:
        return self.host, self.kernel


class Limits(Section):
    file_kb: PositiveInt = 1024
    build_s: PositiveFloat = 60
    call_s: PositiveFloat = 60
    tests_s: PositiveFloat = 300
    diagnosis_s: NonNegativeFloat = 10
    compiler_memory_mb: PositiveInt = 2048
    host_memory_mb: PositiveInt = 4096
    device_memory_mb: PositiveInt = 8192
    threads: PositiveInt = 512
    scratch_mb: PositiveInt = 64
    output_mb: PositiveInt = 64


class Tolerance(Section):
    """An element passes if its error is at most `of_largest` times the largest expected magnitude, or at
    most `absolute` + `relative` times its own expected magnitude."""

    of_largest: NonNegativeFloat
    relative: NonNegativeFloat
    absolute: NonNegativeFloat


class Timing(Section):
    min_samples: PositiveInt = 3
    max_samples: PositiveInt = 25
    budget_s: NonNegativeFloat = 1.5
    charge_host: bool = True


class Spec(Section):
    folder: Path
    title: str
    summary: str
    """One paragraph of plain text for the assignment page."""
    files: Files
    tiers: list[Tier]
    bonus: list[BonusBand]
    tolerance: Tolerance
    limits: Limits = Field(default_factory=Limits)
    timing: Timing = Field(default_factory=Timing)
    plain_solutions: list[str] = []
    """Solutions that any honest first attempt resembles. Similarity checks treat them as starter code."""
    output_axes: list[str] = []
    """A singular name for each axis of the output, such as "row", used in error summaries."""
    secret_ranges: dict[str, tuple[int, int]] = {}
    """Inclusive ranges that secret test shapes are drawn from. Students see them."""
    workload: dict[str, Any] = {}
    """The tests and timed calls, in the form that the assignment's `oracle.py` reads."""

    @field_validator("secret_ranges")
    @classmethod
    def validate_secret_ranges(cls, ranges: dict[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
        for name, (low, high) in ranges.items():
            if low > high:
                raise ValueError(f"write {name} as [{high}, {low}], with the lower end first")
        return ranges

    @property
    def slug(self) -> str:
        return self.folder.name


def list_bundled_slugs() -> list[str]:
    return sorted(path.parent.name for path in BUNDLED.glob("*/spec.toml"))


def load_spec(assignment: str | Path) -> Spec:
    """Load the spec of `assignment`, which is a bundled slug or the path of a directory."""
    directory = BUNDLED / assignment if assignment in list_bundled_slugs() else Path(assignment).resolve()
    path = directory / "spec.toml"
    if not path.is_file():
        raise SetupError(
            f"There is no assignment '{assignment}'. "
            f"Name one of {', '.join(list_bundled_slugs())}, or a folder with a spec.toml."
        )
    return read_toml(path, Spec, folder=directory)


def read_toml[S: Section](path: Path, model: type[S], **extra_fields: object) -> S:
    try:
        return model.model_validate(tomllib.loads(path.read_text("utf-8-sig")) | extra_fields)
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8. Save it with that encoding.") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise SetupError(f"{path}: {error}") from error
    except ValidationError as error:
        raise convert_validation_error(path, error) from error


def convert_validation_error(path: Path, error: ValidationError) -> SetupError:
    """Return an error that names each invalid key of the TOML file at `path`."""
    messages = []
    for details in error.errors():
        message = re.sub(r"^\w+ should", "must", details["msg"]).removeprefix("Value error, ")
        message = _KEY_ERROR_MESSAGES.get(details["type"], message.replace(" after validation", ""))
        messages.append(f"{'.'.join(map(str, details['loc']))}: {message}")
    return SetupError(f"{path}: {'; '.join(messages)}")
