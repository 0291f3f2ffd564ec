"""Detects which sandbox this machine supports."""

import ctypes
import functools
import os
import shutil
import subprocess

import landlock

from reference.errors import SetupError

LANDLOCK, BUBBLEWRAP = "landlock", "bubblewrap"
# --die-with-parent is omitted because it fires when the thread that started the launcher exits.
# `ProcessGroupGuard` replaces it.
BUBBLEWRAP_FLAGS = ("--unshare-all",)
_LANDLOCK_V1_ERROR = "ABI version 1 forbids moving a file between directories"
_SETUP_HINT = (
    "Use Linux 5.19 or later with Landlock enabled, or install bubblewrap and allow user namespaces."
)


def get_landlock_error() -> str | None:
    ctypes.set_errno(0)  # the library reads errno even after a call that succeeded
    try:
        version = landlock.landlock_abi_version()
    except landlock.SyscallError as error:
        return str(error.reason or error)
    except ValueError:  # to format that error, the library parses the release, and fails on "6.1.85+"
        return "the kernel does not support it"
    return _LANDLOCK_V1_ERROR if version < 2 else None


def _get_bubblewrap_error() -> str | None:
    if not shutil.which("bwrap"):
        return "it is not installed"
    command = ["bwrap", *BUBBLEWRAP_FLAGS, "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    return (
        process.stderr.strip() or f"bwrap exited with status {process.returncode}"
        if process.returncode
        else None
    )


@functools.cache
def _select_available_sandbox(requested_name: str) -> str:
    checks = {LANDLOCK: get_landlock_error, BUBBLEWRAP: _get_bubblewrap_error}
    if requested_name and requested_name not in checks:
        raise SetupError(
            f"KERNELRANK_SANDBOX is '{requested_name}'. Set it to {LANDLOCK} or {BUBBLEWRAP}, or unset it."
        )
    errors = {}
    for name in [requested_name] if requested_name else checks:
        if (error := checks[name]()) is None:
            return name
        errors[name] = error
    if _LANDLOCK_V1_ERROR in errors.values():  # it is as secure as later versions
        return LANDLOCK
    reasons = "; ".join(f"{name}: {error}" for name, error in errors.items())
    raise SetupError(f"No sandbox can be applied, so no submission will be run ({reasons}). {_SETUP_HINT}")


def select_sandbox() -> str:
    """Return the name of the sandbox to use. Raises `SetupError` if none is available."""
    return _select_available_sandbox(os.environ.get("KERNELRANK_SANDBOX", ""))


def check_driver(driver: str) -> None:
    """Reject PoCL under Landlock ABI 1: it aborts if it cannot move a compiled kernel into its cache."""
    if (
        driver.startswith("Portable Computing Language")
        and select_sandbox() == LANDLOCK
        and get_landlock_error()
    ):
        raise SetupError(f"PoCL cannot run under this kernel's Landlock: {_LANDLOCK_V1_ERROR}. {_SETUP_HINT}")
