"""Samplers."""

import pyopencl as cl

from worker.backends.opencl.server.api.lifetimes import register_lifetime_handlers
from worker.backends.opencl.server.dispatch import Pointer, Uint32, register_call, register_query
from worker.backends.opencl.server.driver import DriverHandle, Status, create_object, query_bytes
from worker.backends.opencl.server.objects import Context, ContextObject
from worker.backends.opencl.server.session import Session
from worker.device.connection import pack_uint32, pack_words

Info = cl.sampler_info
_DEFAULT_PROPERTIES: dict[int, int] = {
    Info.NORMALIZED_COORDS: 1,
    Info.ADDRESSING_MODE: cl.addressing_mode.CLAMP,
    Info.FILTER_MODE: cl.filter_mode.NEAREST,
}


class Sampler(ContextObject):
    invalid_status = Status.INVALID_SAMPLER

    def __init__(self, context: Context, driver_handle: DriverHandle) -> None:
        super().__init__(context)
        self.driver_handle = driver_handle
        self.properties: list[int] = []


register_lifetime_handlers("Sampler", Sampler)


@register_call
def clCreateSampler(
    session: Session,
    context: Context,
    normalized_coords: Uint32,
    addressing_mode: Uint32,
    filter_mode: Uint32,
) -> Sampler:
    driver_handle = create_object(
        "Sampler", "clCreateSampler", session.driver.context, normalized_coords, addressing_mode, filter_mode
    )
    return session.handles.add(Sampler(context, driver_handle))


@register_call
def clCreateSamplerWithProperties(session: Session, context: Context, properties: Pointer) -> Sampler:
    property_list = session.read_properties(properties, set(_DEFAULT_PROPERTIES), Status.INVALID_VALUE)
    settings = _DEFAULT_PROPERTIES | dict(zip(property_list[::2], property_list[1::2], strict=False))
    sampler = clCreateSampler(session, context, *settings.values())
    sampler.properties = property_list
    return sampler


@register_query
def clGetSamplerInfo(session: Session, sampler: Sampler, param_name: Uint32) -> bytes | None:
    values_by_param: dict[int, bytes] = {
        Info.REFERENCE_COUNT: pack_uint32(sampler.reference_count),
        Info.CONTEXT: pack_words(sampler.context.handle),
        Info.PROPERTIES: pack_words(*sampler.properties),
    }
    return (
        query_bytes("clGetSamplerInfo", sampler.driver_handle, param_name)
        if param_name in _DEFAULT_PROPERTIES
        else values_by_param.get(param_name)
    )
