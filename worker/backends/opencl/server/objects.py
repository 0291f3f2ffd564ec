"""A host program's OpenCL objects, and the table that maps random handles to them."""

import secrets
from collections.abc import Iterator
from typing import ClassVar

from worker.backends.opencl.server.driver import CLError, Status, require
from worker.device.span import Span

MAX_HANDLES = 500_000


class CLObject:
    invalid_status: ClassVar[int]
    """The status returned for a handle that is not a live object of this class."""

    def __init__(self, *parents: "CLObject") -> None:
        self.parents = parents
        """Objects that this one keeps alive."""
        self.handle = 0
        self.reference_count = 1
        self.child_count = 0
        self.callbacks: list[tuple[int, int]] = []
        """The address and user data of each host function to call when this object is destroyed."""

    @property
    def is_alive(self) -> bool:
        return self.reference_count + self.child_count > 0

    def destroy(self) -> None:
        """Release the object's driver resources."""


class Platform(CLObject):
    invalid_status = Status.INVALID_PLATFORM


class Device(CLObject):
    invalid_status = Status.INVALID_DEVICE


class Context(CLObject):
    invalid_status = Status.INVALID_CONTEXT

    def __init__(self, properties: list[int]) -> None:
        super().__init__()
        self.properties = properties


class ContextObject(CLObject):
    def __init__(self, context: Context, *parents: CLObject) -> None:
        super().__init__(context, *parents)
        self.context = context


class Queue(ContextObject):
    invalid_status = Status.INVALID_COMMAND_QUEUE

    def __init__(self, context: Context, flags: int, properties: list[int]) -> None:
        super().__init__(context)
        self.flags, self.properties = flags, properties

    def check_context(self, *others: ContextObject) -> None:
        is_same_context = all(other.context is self.context for other in others)
        require(
            is_same_context,
            Status.INVALID_CONTEXT,
            "the queue and an object given to it belong to different contexts",
        )


class Event(ContextObject):
    invalid_status = Status.INVALID_EVENT

    def __init__(self, queue: Queue, command_type: int, span: Span) -> None:
        super().__init__(queue.context, queue)
        self.queue, self.command_type, self.span = queue, command_type, span


class HandleTable:
    def __init__(self) -> None:
        self._objects: dict[int, CLObject] = {}

    def __iter__(self) -> Iterator[CLObject]:
        return iter(list(self._objects.values()))

    def add[T: CLObject](self, cl_object: T) -> T:
        if len(self._objects) >= MAX_HANDLES:
            cl_object.destroy()
            raise CLError(Status.OUT_OF_HOST_MEMORY, f"over {MAX_HANDLES:,} objects were never released")
        cl_object.handle = secrets.randbits(56) << 4 | 1 << 60
        self._objects[cl_object.handle] = cl_object
        for parent in cl_object.parents:
            parent.child_count += 1
        return cl_object

    def find(self, handle: int) -> CLObject | None:
        return self._objects.get(handle)

    def get[T: CLObject](self, object_class: type[T], handle: int, invalid_status: int | None = None) -> T:
        cl_object = self._objects.get(handle)
        if not isinstance(cl_object, object_class):
            raise CLError(invalid_status or object_class.invalid_status)
        return cl_object

    def release(self, cl_object: CLObject) -> list[CLObject]:
        """Decrement the reference count of `cl_object`, and return the objects destroyed as a result."""
        require(cl_object.reference_count, cl_object.invalid_status)
        cl_object.reference_count -= 1
        destroyed, candidates = [], [cl_object]
        while candidates:
            candidate = candidates.pop()
            if not candidate.is_alive and candidate.handle in self._objects:
                del self._objects[candidate.handle]
                candidate.destroy()
                destroyed.append(candidate)
                for parent in candidate.parents:
                    parent.child_count -= 1
                candidates += candidate.parents
        return destroyed
