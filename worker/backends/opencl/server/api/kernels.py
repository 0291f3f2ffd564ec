"""Kernels: creation, arguments, queries and launches."""

import numpy as np
import pyopencl as cl

from worker.backends.opencl.server import driver
from worker.backends.opencl.server.api.lifetimes import register_lifetime_handlers
from worker.backends.opencl.server.api.programs import Program, read_string
from worker.backends.opencl.server.api.samplers import Sampler
from worker.backends.opencl.server.dispatch import (
    Pointer,
    Uint32,
    register_call,
    register_command,
    register_query,
    write_query_result,
)
from worker.backends.opencl.server.driver import (
    CLError,
    DeviceExecutionError,
    Status,
    create_object,
    query_bytes,
    require,
)
from worker.backends.opencl.server.objects import ContextObject, Device, Queue
from worker.backends.opencl.server.parameters import ParameterKind
from worker.backends.opencl.server.session import Session
from worker.backends.opencl.server.storage import Buffer, Image, MemoryObject
from worker.device.connection import pack_uint32, pack_words
from worker.device.span import Span

Info = cl.kernel_info
_MAX_VALUE_BYTES = 1 << 16
_MAX_LOCAL_BYTES = 1 << 30
_DRIVER_PARAMS = (Info.FUNCTION_NAME, Info.NUM_ARGS, Info.ATTRIBUTES)
_HANDLE_CLASSES: dict[ParameterKind, type[MemoryObject | Sampler]] = {
    ParameterKind.BUFFER: Buffer,
    ParameterKind.IMAGE: Image,
    ParameterKind.BUFFER_OR_IMAGE: MemoryObject,
    ParameterKind.SAMPLER: Sampler,
}


class Kernel(ContextObject):
    invalid_status = Status.INVALID_KERNEL

    def __init__(self, session: Session, program: Program, name: bytes) -> None:
        super().__init__(program.context, program)
        build = program.get_build()
        self.program, self.name = program, name
        try:
            self.driver_handle = create_object("Kernel", "clCreateKernel", build.get_executable(), name)
        except CLError as error:
            raise CLError(error.code, error.hint or f"kernel '{self.label}'") from error
        if name not in build.parameters:
            with session.driver.report_as_server_error(f"Finding the parameters of kernel '{self.label}'"):
                build.parameters[name] = session.builder.classifier.list_parameters(
                    build.get_executable(), name
                )
        self.parameters = build.parameters[name]
        self.argument_values: dict[int, tuple[int, bytes | None]] = {}
        """The size and bytes that were passed to the driver for each argument index."""
        self.argument_objects: dict[int, MemoryObject | Sampler] = {}

    @property
    def label(self) -> str:
        return self.name[:200].decode(errors="replace")

    def set_argument(
        self, index: int, size: int, value: bytes | None, cl_object: MemoryObject | Sampler | None
    ) -> None:
        if status := driver.call_unchecked("clSetKernelArg", self.driver_handle, index, size, value):
            raise CLError(status, f"argument {index} of kernel '{self.label}', given {size:,} bytes")
        self.argument_values[index] = (size, value)
        self.argument_objects.pop(index, None)
        if cl_object:
            self.argument_objects[index] = cl_object

    def destroy(self) -> None:
        del self.driver_handle


register_lifetime_handlers("Kernel", Kernel)


@register_call
def clCreateKernel(session: Session, program: Program, name: Pointer) -> Kernel:
    require(name, Status.INVALID_VALUE)
    return session.handles.add(Kernel(session, program, read_string(session, name)))


@register_call
def clCreateKernelsInProgram(
    session: Session, program: Program, capacity: Uint32, kernels: Pointer, count_ret: Pointer
) -> None:
    kernel_names = query_bytes(
        "clGetProgramInfo", program.get_build().get_executable(), cl.program_info.KERNEL_NAMES
    )
    names = [name for name in kernel_names.rstrip(b"\0").split(b";") if name]
    if kernels:
        require(capacity >= len(names), Status.INVALID_VALUE)
        session.connection.write_bytes(
            kernels,
            pack_words(*[session.handles.add(Kernel(session, program, name)).handle for name in names]),
        )
    session.connection.write_bytes(count_ret, pack_uint32(len(names)))


@register_call
def clCloneKernel(session: Session, original: Kernel) -> Kernel:
    clone = Kernel(session, original.program, original.name)
    for index, (size, value) in original.argument_values.items():
        cl_object = original.argument_objects.get(index)
        if cl_object is None or cl_object.is_alive:
            clone.set_argument(index, size, value, cl_object)
    return session.handles.add(clone)


@register_call
def clSetKernelArg(session: Session, kernel: Kernel, index: Uint32, size: int, value: Pointer) -> None:
    parameter_count = len(kernel.parameters)
    require(
        index < parameter_count,
        Status.INVALID_ARG_INDEX,
        f"kernel '{kernel.label}' has {parameter_count} arguments",
    )
    parameter, argument_label = kernel.parameters[index], f"argument {index} of kernel '{kernel.label}'"
    require(
        parameter is not ParameterKind.UNSUPPORTED,
        Status.INVALID_ARG_VALUE,
        f"the grader does not support {argument_label}",
    )
    if parameter is ParameterKind.LOCAL:
        require(
            not value, Status.INVALID_ARG_VALUE, f"{argument_label} is __local, and takes a size and null"
        )
        require(0 < size <= _MAX_LOCAL_BYTES, Status.INVALID_ARG_SIZE, argument_label)
        return kernel.set_argument(index, size, None, None)
    is_nullable = parameter in (ParameterKind.BUFFER, ParameterKind.BUFFER_OR_IMAGE)
    require(value or is_nullable, Status.INVALID_ARG_VALUE, f"{argument_label} is null")
    if parameter is ParameterKind.VALUE:
        require(0 < size <= _MAX_VALUE_BYTES, Status.INVALID_ARG_SIZE, argument_label)
        return kernel.set_argument(index, size, session.connection.read_bytes(value, size), None)

    # The driver dereferences these arguments, so it receives its own handles and never the host's bytes.
    require(size == 8, Status.INVALID_ARG_SIZE, f"{argument_label} takes a handle of 8 bytes")
    (handle,) = session.connection.read_words(value, 1) if value else (0,)
    if is_nullable and not handle:
        return kernel.set_argument(index, size, None, None)
    cl_object = session.handles.find(handle)
    object_class = _HANDLE_CLASSES[parameter]
    if not isinstance(cl_object, object_class):
        invalid_status = Status.INVALID_SAMPLER if object_class is Sampler else Status.INVALID_MEM_OBJECT
        raise CLError(invalid_status, f"{argument_label} takes a live {parameter.name.lower()}")
    return kernel.set_argument(index, size, pack_words(cl_object.driver_handle.int_ptr), cl_object)


@register_query
def clGetKernelInfo(session: Session, kernel: Kernel, param_name: Uint32) -> bytes | None:
    values_by_param: dict[int, bytes] = {
        Info.REFERENCE_COUNT: pack_uint32(kernel.reference_count),
        Info.CONTEXT: pack_words(kernel.context.handle),
        Info.PROGRAM: pack_words(kernel.program.handle),
    }
    return (
        query_bytes("clGetKernelInfo", kernel.driver_handle, param_name)
        if param_name in _DRIVER_PARAMS
        else values_by_param.get(param_name)
    )


@register_query
def clGetKernelArgInfo(session: Session, kernel: Kernel, index: Uint32, param_name: Uint32) -> bytes:
    require(index < len(kernel.parameters), Status.INVALID_ARG_INDEX)
    return query_bytes("clGetKernelArgInfo", kernel.driver_handle, index, param_name)


def _check_device(session: Session, device: int) -> None:
    require(device in (0, session.device.handle), Device.invalid_status)


@register_query
def clGetKernelWorkGroupInfo(session: Session, kernel: Kernel, device: int, param_name: Uint32) -> bytes:
    _check_device(session, device)
    return query_bytes("clGetKernelWorkGroupInfo", kernel.driver_handle, session.driver.device, param_name)


@register_call
def clGetKernelSubGroupInfo(
    session: Session,
    kernel: Kernel,
    device: int,
    param_name: Uint32,
    input_size: int,
    input_value: Pointer,
    capacity: int,
    value: Pointer,
    size_ret: Pointer,
) -> None:
    _check_device(session, device)
    extensions = session.driver.device.extensions
    require("subgroups" in extensions, Status.INVALID_OPERATION, "the device has no sub-groups")
    require(input_size <= 24 and (input_value or not input_size), Status.INVALID_VALUE)
    sizes, result, length = (
        session.connection.read_bytes(input_value, input_size) or None,
        np.zeros(24, np.uint8),
        np.zeros(8, np.uint8),
    )
    arguments = (
        session.driver.device,
        param_name,
        input_size,
        sizes,
        min(capacity, 24) or 24,
        result,
        length,
    )
    driver.call_checked("clGetKernelSubGroupInfo", kernel.driver_handle, *arguments)
    write_query_result(session, result[: length[0]].tobytes(), capacity, value, size_ret)


type Sizes = tuple[int, ...]


def _launch_kernel(
    session: Session, kernel: Kernel, offset: Sizes, global_size: Sizes, local_size: Sizes
) -> Span | None:
    description = f"kernel '{kernel.label}'"
    unset_indices = [index for index in range(len(kernel.parameters)) if index not in kernel.argument_values]
    require(
        not unset_indices,
        Status.INVALID_KERNEL_ARGS,
        f"arguments {unset_indices} of {description} are not set",
    )
    released_indices = [
        index for index, cl_object in kernel.argument_objects.items() if not cl_object.is_alive
    ]
    require(
        not released_indices,
        Status.INVALID_KERNEL_ARGS,
        f"arguments {released_indices} of {description} have been released",
    )
    # Only some devices let a kernel see the host's writes to memory that is still mapped.
    for index, cl_object in kernel.argument_objects.items():
        if isinstance(cl_object, MemoryObject) and any(mapping.upload for mapping in cl_object.mappings):
            advice = "call clEnqueueUnmapMemObject first"
            session.metrics.record_error(
                f"Argument {index} of {description} was still mapped for writing; {advice}"
            )
    # PoCL interprets a local size of all zeros as "let the driver choose".
    local_size = local_size if any(local_size) else ()
    description += f", global size {list(global_size)}" + (
        f", local size {list(local_size)}" if local_size else ""
    )
    require(all(local_size), Status.INVALID_WORK_GROUP_SIZE, description)
    require(max(global_size) < 1 << 63, Status.INVALID_GLOBAL_WORK_SIZE, description)
    if session.mode.skip_kernels or not all(global_size):
        return None

    memory_objects = [
        cl_object for cl_object in kernel.argument_objects.values() if isinstance(cl_object, MemoryObject)
    ]
    session.transfers.flush_deferred_uploads(*memory_objects)
    sizes = [pack_words(*values) or None for values in (offset, global_size, local_size)]
    with session.publish_status(f"running kernel '{kernel.label}'"):
        try:
            span = session.driver.run_timed_command(
                "clEnqueueNDRangeKernel", kernel.driver_handle, len(global_size), *sizes
            )
        except CLError as error:
            raise (DeviceExecutionError if isinstance(error, DeviceExecutionError) else CLError)(
                error.code, description
            ) from error
    session.metrics.record_command(kernel.label, span, global_size, local_size)
    # This includes CL_MEM_READ_ONLY objects, because drivers do not enforce that flag.
    for memory in memory_objects:
        memory.storage.mark_changed(by_device=True)
    return span


@register_command(cl.command_type.NDRANGE_KERNEL)
def clEnqueueNDRangeKernel(
    session: Session,
    queue: Queue,
    kernel: Kernel,
    dimension_count: Uint32,
    offset: Pointer,
    global_size: Pointer,
    local_size: Pointer,
) -> Span | None:
    require(1 <= dimension_count <= 3, Status.INVALID_WORK_DIMENSION)
    require(global_size, Status.INVALID_GLOBAL_WORK_SIZE)
    sizes = [
        session.connection.read_words(address, dimension_count) if address else ()
        for address in (offset, global_size, local_size)
    ]
    return _launch_kernel(session, kernel, *sizes)


@register_command(cl.command_type.TASK)
def clEnqueueTask(session: Session, queue: Queue, kernel: Kernel) -> Span | None:
    return _launch_kernel(session, kernel, (), (1,), (1,))
