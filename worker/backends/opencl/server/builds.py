"""Building a host program's OpenCL programs, with a cache keyed by source and options.

The driver receives the host's source unchanged. The only option ever added is -cl-kernel-arg-info. A build
that fails with it is repeated without it, because NVIDIA's driver 580 rejects a kernel without parameters
when the option is set.
"""

import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyopencl as cl

from worker.backends.opencl.server.driver import (
    CLError,
    Driver,
    DriverHandle,
    Status,
    call_unchecked,
    create_object,
    get_device_kind,
    query_bytes,
    query_int,
    try_create_object,
)
from worker.backends.opencl.server.headers import mirror_headers
from worker.backends.opencl.server.parameters import ParameterClassifier, ParameterKind
from worker.device.connection import pack_words
from worker.device.metrics import CallMetrics

_ARGUMENT_INFO_OPTION = b"-cl-kernel-arg-info "
_MAX_CACHED_BUILDS = 256
_INCLUDE_PATTERN = re.compile(rb"#\s*include|-include")
# The file name that NVIDIA, PoCL or ROCm gives a program's source in a build log, then a line number.
_SOURCE_LOCATION_PATTERN = re.compile(rb"(?:<kernel>|/[^\s:<]*/(?:tempfile_\w+\.cl|CompileSource)):(\d{1,9})")

type BuildAttempt = Callable[[bytes], tuple[DriverHandle | None, int]]
"""Calls the driver with the given options. Returns the program and the status."""


@dataclass(eq=False)
class Build:
    driver_handle: DriverHandle | None
    status: int
    log: bytes
    parameters: dict[bytes, list[ParameterKind]] = field(default_factory=dict)
    """The parameter kinds of each kernel, by kernel name."""

    def get_executable(self) -> DriverHandle:
        if self.status or self.driver_handle is None:
            raise CLError(Status.INVALID_PROGRAM_EXECUTABLE, "the program did not build")
        return self.driver_handle


def _pack_string_pointers(strings: list[bytes]) -> bytes:
    """Return a C array of pointers to `strings`. It is valid only while `strings` is referenced."""
    return pack_words(*[np.frombuffer(string, np.uint8).ctypes.data for string in strings])


class ProgramBuilder:
    def __init__(self, driver: Driver, kernel_file: Path) -> None:
        self._driver = driver
        self._kernel_file, self._kernel_file_text = kernel_file, kernel_file.read_bytes().rstrip()
        self._cache: dict[tuple[bytes, bytes], Build] = {}
        self._incompatible_hashes: set[int] = set()
        """The hashes of the (source, options) pairs that build only without `_ARGUMENT_INFO_OPTION`."""
        self.classifier = ParameterClassifier(driver.is_pocl, self._build_internal_program)
        self._host_directory: Path | None = None
        self._has_host_headers = False

    def attach_host(self, host_directory: Path) -> None:
        """Switch to a new host program that runs in `host_directory`. Discard the previous one's headers."""
        self._host_directory = host_directory
        if self._has_host_headers:
            self._cache.clear()
            self._update_headers()
            self._has_host_headers = False

    def clear_unsafe_cache(self) -> None:
        """Clear the cache on a GPU, so that the next host program inherits no program-scope variable.

        On a GPU, inline assembly can declare such a variable without any query reporting it. The driver's own
        cache keeps the next build fast.
        """
        if get_device_kind(self._driver.device) != "cpu":
            self._cache.clear()

    def build_program(self, source: bytes, options: bytes, metrics: CallMetrics) -> Build:
        def attempt_build(options: bytes) -> tuple[DriverHandle, int]:
            driver_handle = self._create_program(source)
            return driver_handle, call_unchecked(
                "clBuildProgram", driver_handle, 0, None, options, None, None
            )

        def create_build() -> Build:
            return self._run_build(
                attempt_build,
                options,
                metrics,
                source,
                with_argument_info=hash((source, options)) not in self._incompatible_hashes,
            )

        if _INCLUDE_PATTERN.search(source + options):
            # Bypass the cache: the included files may have changed since the last build.
            self._update_headers()
            return create_build()
        if (build := self._cache.get((source, options))) is None:
            build = create_build()
            if (
                not build.status
                and not self._has_global_variables(build)
                and len(self._cache) < _MAX_CACHED_BUILDS
            ):
                self._cache[source, options] = build
        return build

    def compile_program(
        self, source: bytes, options: bytes, headers: dict[bytes, bytes], metrics: CallMetrics
    ) -> Build:
        def attempt_build(options: bytes) -> tuple[DriverHandle, int]:
            driver_handle, programs = (
                self._create_program(source),
                [self._create_program(header) for header in headers.values()],
            )
            names = [name + b"\0" for name in headers]
            header_arrays = (
                pack_words(*[program.int_ptr for program in programs]) or None,
                _pack_string_pointers(names) or None,
            )
            return driver_handle, call_unchecked(
                "clCompileProgram", driver_handle, 0, None, options, len(names), *header_arrays, 0, 0
            )

        self._update_headers()
        # A unit that compiles with -cl-kernel-arg-info may fail only at link time, when it is too late to
        # recompile it. PoCL always compiles with that option, and checks for it only when answering queries.
        return self._run_build(
            attempt_build, options, metrics, source, with_argument_info=self._driver.is_pocl
        )

    def link_program(self, units: list[Build], options: bytes, metrics: CallMetrics) -> Build:
        inputs = pack_words(*[unit.get_executable().int_ptr for unit in units])

        def attempt_build(options: bytes) -> tuple[DriverHandle | None, int]:
            arguments = (self._driver.context, 0, None, options, len(units), inputs, None, None)
            return try_create_object("Program", "clLinkProgram", *arguments)

        return self._run_build(attempt_build, options, metrics, b"", with_argument_info=self._driver.is_pocl)

    def _update_headers(self) -> None:
        if self._host_directory:
            mirror_headers(self._host_directory, self._kernel_file)
            self._has_host_headers = True

    def _run_build(
        self,
        attempt_build: BuildAttempt,
        options: bytes,
        metrics: CallMetrics,
        source: bytes,
        *,
        with_argument_info: bool,
    ) -> Build:
        start_ns = time.perf_counter_ns()
        driver_handle, status = attempt_build(
            _ARGUMENT_INFO_OPTION + options if with_argument_info else options
        )
        if status and with_argument_info:
            driver_handle, status = attempt_build(options)
            if not status:
                self._incompatible_hashes.add(hash((source, options)))
        metrics.build_ns += time.perf_counter_ns() - start_ns
        log = self._rename_locations(self._read_log(driver_handle), source)
        if status:
            if metrics.build_log is None:
                self._check_compiler()
            metrics.build_log = log.rstrip(b"\0").decode(errors="replace")[:20_000] or str(CLError(status))
        return Build(driver_handle, status, log)

    def _check_compiler(self) -> None:
        """Raise `ServerError` if the driver cannot compile anything, as on a full disk."""
        with self._driver.report_as_server_error("Compiling a trivial kernel"):
            # A random kernel name prevents a hit in the driver's cache.
            self._build_internal_program(
                f"kernel void k{secrets.token_hex(8)}(global int *x) {{ *x = 1; }}".encode()
            )

    def _build_internal_program(self, source: bytes) -> DriverHandle:
        driver_handle = self._create_program(source)
        if status := call_unchecked("clBuildProgram", driver_handle, 0, None, None, None, None):
            raise CLError(status, self._read_log(driver_handle).rstrip(b"\0").decode(errors="replace"))
        return driver_handle

    def _read_log(self, driver_handle: DriverHandle | None) -> bytes:
        if driver_handle is not None:
            with suppress(CLError):
                return query_bytes(
                    "clGetProgramBuildInfo", driver_handle, self._driver.device, cl.program_build_info.LOG
                )
        return b"\0"

    def _create_program(self, source: bytes) -> DriverHandle:
        # Oclgrind reports line numbers at run time, so it needs #line. Its findings never change a verdict.
        if self._driver.is_oclgrind and (offset := self._find_kernel_file(source)) is not None:
            source = source[:offset] + f'#line 1 "{self._kernel_file.name}"\n'.encode() + source[offset:]
        strings = [source + b"\0"]
        return create_object(
            "Program",
            "clCreateProgramWithSource",
            self._driver.context,
            1,
            _pack_string_pointers(strings),
            None,
        )

    def _find_kernel_file(self, source: bytes) -> int | None:
        """Return the offset in `source` of the line where the student's kernel file starts."""
        offset = source.find(self._kernel_file_text)
        return offset if offset == 0 or (offset > 0 and source[offset - 1 : offset] == b"\n") else None

    def _rename_locations(self, log: bytes, source: bytes) -> bytes:
        """Give each location in `log` the name and line number that it has in the student's kernel file."""
        offset = self._find_kernel_file(source)

        def rename_location(location: re.Match[bytes]) -> bytes:
            line = 0 if offset is None else int(location[1]) - source.count(b"\n", 0, offset)
            if 0 < line <= self._kernel_file_text.count(b"\n") + 1:
                return f"{self._kernel_file.name}:{line}".encode()
            return b"<program source>:" + location[1]

        return _SOURCE_LOCATION_PATTERN.sub(rename_location, log)

    def _has_global_variables(self, build: Build) -> bool:
        param_name = cl.program_build_info.GLOBAL_VARIABLE_TOTAL_SIZE
        try:
            return (
                query_int("clGetProgramBuildInfo", build.driver_handle, self._driver.device, param_name) > 0
            )
        except CLError:  # Program-scope variables do not exist before OpenCL 2.0.
            return False
