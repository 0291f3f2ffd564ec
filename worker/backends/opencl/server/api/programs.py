"""Programs: creation, building, linking and queries."""

import secrets

import pyopencl as cl

from worker.backends.opencl.server.api.lifetimes import register_lifetime_handlers
from worker.backends.opencl.server.builds import Build
from worker.backends.opencl.server.dispatch import (
    Pointer,
    Uint32,
    register_call,
    register_query,
    write_query_result,
)
from worker.backends.opencl.server.driver import CLError, Status, query_bytes, require
from worker.backends.opencl.server.objects import Context, ContextObject, Device
from worker.backends.opencl.server.session import MAX_LIST_LENGTH, Session
from worker.device.connection import Opcode, pack_uint32, pack_words

Info, BuildInfo = cl.program_info, cl.program_build_info
_MAX_SOURCE_BYTES = 16 << 20
_MAX_OPTION_BYTES = 1 << 20
_TOKEN_PREFIX, _TOKEN_BYTES = b"kernelrank program ", 64
_BUILD_SUCCESS, _BUILD_NONE, _BUILD_ERROR = 0, -1, -2
_COMPILING_STATUS = "compiling the kernels"


class Program(ContextObject):
    invalid_status = Status.INVALID_PROGRAM

    def __init__(self, context: Context, source: bytes | None = None, binary: Build | None = None) -> None:
        super().__init__(context)
        self.source, self.binary = source, binary
        self.build: Build | None = None
        self.options = b""
        self.token = b""

    def get_build(self) -> Build:
        if self.build is None:
            raise CLError(Status.INVALID_PROGRAM_EXECUTABLE, "the program has not been built")
        return self.build


register_lifetime_handlers("Program", Program)


def read_string(session: Session, address: Pointer, limit: int = _MAX_OPTION_BYTES, length: int = 0) -> bytes:
    """Read `length` bytes at the host `address`, or up to the null terminator if `length` is 0.

    Return an empty string if `address` is null. Raise `CLError` if the string exceeds `limit` bytes.
    """
    hint = f"the string exceeds {limit:,} bytes"
    require(length <= limit, Status.OUT_OF_HOST_MEMORY, hint)
    text = (
        session.connection.read_bytes(address, length)
        if length
        else session.connection.read_string(address, limit + 1)
        if address
        else b""
    )
    require(len(text) <= limit, Status.OUT_OF_HOST_MEMORY, hint)
    return text.partition(b"\0")[0]


@register_call
def clCreateProgramWithSource(
    session: Session, context: Context, string_count: Uint32, strings: Pointer, lengths: Pointer
) -> Program:
    require(0 < string_count <= MAX_LIST_LENGTH and strings, Status.INVALID_VALUE)
    addresses = session.connection.read_words(strings, string_count)
    require(all(addresses), Status.INVALID_VALUE, "the source is null; was its file found?")
    source = bytearray()
    for address, length in zip(
        addresses,
        session.connection.read_words(lengths, string_count) if lengths else [0] * string_count,
        strict=True,
    ):
        source += read_string(session, address, _MAX_SOURCE_BYTES - len(source), length)
    return session.handles.add(Program(context, bytes(source)))


@register_call
def clCreateProgramWithBinary(
    session: Session,
    context: Context,
    device_count: Uint32,
    devices: Pointer,
    lengths: Pointer,
    binaries: Pointer,
    statuses: Pointer,
) -> Program:
    require(
        len(session.read_objects(Device, device_count, devices)) == 1 and lengths and binaries,
        Status.INVALID_VALUE,
    )
    (length,), (address,) = (
        session.connection.read_words(lengths, 1),
        session.connection.read_words(binaries, 1),
    )
    require(length and address, Status.INVALID_VALUE)
    binary = session.binaries.get(session.connection.read_bytes(address, min(length, _TOKEN_BYTES)))
    session.connection.write_bytes(statuses, pack_uint32(0 if binary else Status.INVALID_BINARY))
    require(binary, Status.INVALID_BINARY, "the grader loads only binaries that it returned to this process")
    return session.handles.add(Program(context, binary=binary))


def _check_build_arguments(
    session: Session, device_count: int, devices: Pointer, notify: Pointer, user_data: Pointer
) -> None:
    session.read_objects(Device, device_count, devices)
    require(notify or not user_data, Status.INVALID_VALUE)


def _finish_build(
    session: Session, program: Program, build: Build | None, notify: Pointer, user_data: Pointer
) -> None:
    program.build, program.token = build, b""
    if notify:
        session.connection.queue_instruction(Opcode.CALLBACK, notify, program.handle, user_data)
    if status := program.get_build().status:
        raise CLError(status)


@register_call
def clBuildProgram(
    session: Session,
    program: Program,
    device_count: Uint32,
    devices: Pointer,
    options: Pointer,
    notify: Pointer,
    user_data: Pointer,
) -> None:
    _check_build_arguments(session, device_count, devices, notify, user_data)
    require(not program.child_count, Status.INVALID_OPERATION, "the program still has kernels")
    require(program.source is not None or program.binary, Status.INVALID_OPERATION)
    program.options = read_string(session, options)
    with session.publish_status(_COMPILING_STATUS):
        build = program.binary or session.builder.build_program(
            program.source or b"", program.options, session.metrics
        )
    _finish_build(session, program, build, notify, user_data)


@register_call
def clCompileProgram(
    session: Session,
    program: Program,
    device_count: Uint32,
    devices: Pointer,
    options: Pointer,
    header_count: Uint32,
    headers: Pointer,
    header_names: Pointer,
    notify: Pointer,
    user_data: Pointer,
) -> None:
    _check_build_arguments(session, device_count, devices, notify, user_data)
    require(program.source is not None and not program.child_count, Status.INVALID_OPERATION)
    programs = session.read_objects(Program, header_count, headers)
    require(bool(programs) == bool(header_names), Status.INVALID_VALUE)
    names = [
        read_string(session, address, 4096)
        for address in session.connection.read_words(header_names, header_count)
    ]
    sources = {name: header.source or b"" for name, header in zip(names, programs, strict=True)}
    program.options = read_string(session, options)
    with session.publish_status(_COMPILING_STATUS):
        build = session.builder.compile_program(
            program.source or b"", program.options, sources, session.metrics
        )
    _finish_build(session, program, build, notify, user_data)


@register_call
def clLinkProgram(
    session: Session,
    context: Context,
    device_count: Uint32,
    devices: Pointer,
    options: Pointer,
    input_count: Uint32,
    inputs: Pointer,
    notify: Pointer,
    user_data: Pointer,
) -> Program:
    _check_build_arguments(session, device_count, devices, notify, user_data)
    units = [unit.build or unit.binary for unit in session.read_objects(Program, input_count, inputs)]
    require(units, Status.INVALID_VALUE)
    compiled_units = [unit for unit in units if unit and not unit.status]
    require(len(compiled_units) == len(units), Status.INVALID_OPERATION, "an input has not been compiled")
    program = session.handles.add(Program(context))
    program.options = read_string(session, options)
    with session.publish_status(_COMPILING_STATUS):
        build = session.builder.link_program(compiled_units, program.options, session.metrics)
    _finish_build(session, program, build, notify, user_data)
    return program


def _get_or_create_token(session: Session, program: Program) -> bytes:
    build = program.build or program.binary
    if build and not build.status and not program.token:
        program.token = (_TOKEN_PREFIX + secrets.token_hex(_TOKEN_BYTES).encode())[:_TOKEN_BYTES]
        session.binaries[program.token] = build
    return program.token


@register_call
def clGetProgramInfo(
    session: Session, program: Program, param_name: Uint32, capacity: int, value: Pointer, size_ret: Pointer
) -> None:
    values_by_param: dict[int, bytes] = {
        Info.REFERENCE_COUNT: pack_uint32(program.reference_count),
        Info.CONTEXT: pack_words(program.context.handle),
        Info.NUM_DEVICES: pack_uint32(1),
        Info.DEVICES: pack_words(session.device.handle),
        Info.SOURCE: (program.source or b"") + b"\0",
        Info.IL: b"",
        Info.SCOPE_GLOBAL_CTORS_PRESENT: pack_uint32(0),
        Info.SCOPE_GLOBAL_DTORS_PRESENT: pack_uint32(0),
    }
    if param_name in (Info.NUM_KERNELS, Info.KERNEL_NAMES):
        values_by_param[param_name] = query_bytes(
            "clGetProgramInfo", program.get_build().get_executable(), param_name
        )
    elif param_name == Info.BINARY_SIZES:
        values_by_param[param_name] = pack_words(len(_get_or_create_token(session, program)))
    # This is the only query whose output is an array of pointers to fill.
    elif param_name == Info.BINARIES:
        (address,) = session.connection.read_words(value, 1) if value and capacity >= 8 else (0,)
        session.connection.write_bytes(address, _get_or_create_token(session, program))
        values_by_param[param_name] = pack_words(address)
    write_query_result(session, values_by_param.get(param_name), capacity, value, size_ret)


@register_query
def clGetProgramBuildInfo(
    session: Session, program: Program, device: Device, param_name: Uint32
) -> bytes | None:
    build = program.build
    if (
        param_name in (BuildInfo.BINARY_TYPE, BuildInfo.GLOBAL_VARIABLE_TOTAL_SIZE)
        and build
        and not build.status
    ):
        return query_bytes("clGetProgramBuildInfo", build.driver_handle, session.driver.device, param_name)
    values_by_param: dict[int, bytes] = {
        BuildInfo.STATUS: pack_uint32(
            _BUILD_NONE if build is None else _BUILD_ERROR if build.status else _BUILD_SUCCESS
        ),
        BuildInfo.OPTIONS: program.options + b"\0",
        BuildInfo.LOG: (build and build.log) or b"\0",
        BuildInfo.BINARY_TYPE: pack_uint32(cl.program_binary_type.NONE),
        BuildInfo.GLOBAL_VARIABLE_TOTAL_SIZE: pack_words(0),
    }
    return values_by_param.get(param_name)
