"""A short fixed kernel whose duration shows whether another process is using the device."""

from pathlib import Path

from worker.backends.opencl.server.builds import ProgramBuilder
from worker.backends.opencl.server.driver import Driver, call_checked, create_object, get_device_kind
from worker.device.connection import pack_uint32, pack_words
from worker.device.metrics import CallMetrics

# Work-group size, groups per compute unit, and iteration count. Each configuration takes a few milliseconds,
# which exceeds the time slice that a GPU or the OS scheduler gives each of two competing processes.
_GPU_CONFIGURATION = (256, 4, 500_000)
_CPU_CONFIGURATION = (8, 32, 16_000)
_LEAD_IN_ITERATIONS = 30_000  # about 0.15 ms


class Probe:
    def __init__(self, driver: Driver, builder: ProgramBuilder) -> None:
        self._driver = driver
        group_size, groups_per_unit, iteration_count = (
            _CPU_CONFIGURATION if get_device_kind(driver.device) == "cpu" else _GPU_CONFIGURATION
        )
        work_item_count = group_size * groups_per_unit * driver.device.max_compute_units
        self._work_sizes = (pack_words(work_item_count), pack_words(group_size))
        build = builder.build_program(Path(__file__).with_suffix(".cl").read_bytes(), b"", CallMetrics())
        if build.status:
            raise RuntimeError(f"The driver cannot compile a trivial kernel: {build.log!r}")
        self._kernel = create_object("Kernel", "clCreateKernel", build.driver_handle, b"probe")
        self._output_buffer = create_object(
            "MemObject", "clCreateBuffer", driver.context, 0, 4 * work_item_count, None
        )
        call_checked("clSetKernelArg", self._kernel, 0, 8, pack_words(self._output_buffer.int_ptr))
        self._iteration_count = iteration_count

    def measure_time_ns(self) -> int:
        """Run the probe kernel and return its duration."""
        call_checked("clSetKernelArg", self._kernel, 1, 4, pack_uint32(self._iteration_count))
        span = self._driver.run_command("clEnqueueNDRangeKernel", self._kernel, 1, None, *self._work_sizes)
        return span.end_ns - span.start_ns

    def enqueue_lead_in(self) -> None:
        """Keep a GPU busy while the driver enqueues the next command.

        An idle GPU records a command's start timestamp before the driver has sent the whole command. That
        adds about 8 microseconds to each launch, and more on a busy machine.
        """
        call_checked("clSetKernelArg", self._kernel, 1, 4, pack_uint32(_LEAD_IN_ITERATIONS))
        call_checked(
            "clEnqueueNDRangeKernel",
            self._driver.queue,
            self._kernel,
            1,
            None,
            *self._work_sizes,
            0,
            None,
            None,
        )
