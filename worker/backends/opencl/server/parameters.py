"""Classifying kernel parameters, so that a host's raw bytes are never passed as a pointer.

clGetKernelArgInfo reports the kind, but a driver may withhold it for a program that was built without
-cl-kernel-arg-info. The kind is then inferred from the statuses that clSetKernelArg returns for null
arguments. Drivers differ in those statuses, so they are compared with the statuses for a calibration kernel
whose parameters are known.
"""

from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

import pyopencl as cl

from worker.backends.opencl.server.driver import (
    CLError,
    DriverHandle,
    ServerError,
    Status,
    call_unchecked,
    create_object,
    query_int,
    query_text,
)
from worker.device.connection import pack_words

_HANDLE_BYTES = 8
# The size and value of each null argument that is passed to clSetKernelArg.
_NULL_ARGUMENTS = ((3 * _HANDLE_BYTES, None), (_HANDLE_BYTES, None), (_HANDLE_BYTES, pack_words(0)))

type Signature = tuple[int, ...]
"""The status of clSetKernelArg for each of `_NULL_ARGUMENTS`."""


class ParameterKind(Enum):
    VALUE = auto()
    LOCAL = auto()
    BUFFER = auto()
    IMAGE = auto()
    BUFFER_OR_IMAGE = auto()
    SAMPLER = auto()
    UNSUPPORTED = auto()


_CALIBRATION_KINDS = (
    *[ParameterKind.BUFFER] * 2,
    ParameterKind.LOCAL,
    *[ParameterKind.VALUE] * 5,
    *[ParameterKind.IMAGE] * 2,
    ParameterKind.SAMPLER,
)


class ParameterClassifier:
    def __init__(self, is_pocl: bool, build_program: Callable[[bytes], DriverHandle]) -> None:
        """`build_program` builds a source without options."""
        self._is_pocl, self._build_program = is_pocl, build_program

    def list_parameters(self, program: DriverHandle, kernel_name: bytes) -> list[ParameterKind]:
        # Use a separate kernel object, because setting a __local argument changes CL_KERNEL_LOCAL_MEM_SIZE.
        kernel = create_object("Kernel", "clCreateKernel", program, kernel_name)
        try:
            return [_query_parameter(kernel, index, self._is_pocl) for index in _list_indices(kernel)]
        except CLError as error:
            if error.code != Status.KERNEL_ARG_INFO_NOT_AVAILABLE:
                raise
        return [self._probe_parameter(kernel, index) for index in _list_indices(kernel)]

    def _probe_parameter(self, kernel: DriverHandle, index: int) -> ParameterKind:
        kinds = self._kinds_by_signature.get(signature := _read_signature(kernel, index), set())
        if kinds == {ParameterKind.BUFFER, ParameterKind.IMAGE}:
            return ParameterKind.BUFFER_OR_IMAGE
        if len(kinds) != 1:
            raise ServerError(
                f"The kind of parameter {index} is unknown: signature={signature}, kinds={kinds}."
            )
        return next(iter(kinds))

    @cached_property
    def _kinds_by_signature(self) -> dict[Signature, set[ParameterKind]]:
        program = self._build_program(Path(__file__).with_name("calibration.cl").read_bytes())
        kernel = create_object("Kernel", "clCreateKernel", program, b"calibrate")
        kinds = defaultdict(set)
        for index in _list_indices(kernel):
            kinds[_read_signature(kernel, index)].add(_CALIBRATION_KINDS[index])
        return kinds


def _list_indices(kernel: DriverHandle) -> range:
    return range(query_int("clGetKernelInfo", kernel, cl.kernel_info.NUM_ARGS))


def _read_signature(kernel: DriverHandle, index: int) -> Signature:
    return tuple(
        call_unchecked("clSetKernelArg", kernel, index, size, value) for size, value in _NULL_ARGUMENTS
    )


def _query_parameter(kernel: DriverHandle, index: int, is_pocl: bool) -> ParameterKind:
    arg_info, address_spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    address_space = query_int("clGetKernelArgInfo", kernel, index, arg_info.ADDRESS_QUALIFIER)
    type_name = query_text("clGetKernelArgInfo", kernel, index, arg_info.TYPE_NAME)
    if address_space == address_spaces.LOCAL:
        return ParameterKind.LOCAL
    if type_name == "queue_t":
        return ParameterKind.UNSUPPORTED
    if type_name == "sampler_t":
        return ParameterKind.SAMPLER
    if type_name.endswith("*"):
        return ParameterKind.BUFFER
    if (
        query_int("clGetKernelArgInfo", kernel, index, arg_info.ACCESS_QUALIFIER)
        != cl.kernel_arg_access_qualifier.NONE
    ):
        return ParameterKind.IMAGE
    if address_space != address_spaces.PRIVATE:
        return ParameterKind.BUFFER
    # A typedef hides the type name sampler_t. PoCL then treats the parameter as a buffer, the only kind that
    # accepts a null value. Other drivers reveal a sampler by rejecting a null one with CL_INVALID_SAMPLER.
    if is_pocl and call_unchecked("clSetKernelArg", kernel, index, _HANDLE_BYTES, None) == Status.SUCCESS:
        return ParameterKind.UNSUPPORTED
    status = call_unchecked("clSetKernelArg", kernel, index, _HANDLE_BYTES, pack_words(0))
    return ParameterKind.SAMPLER if status == Status.INVALID_SAMPLER else ParameterKind.VALUE
