"""The retain, release and destructor callback handlers, which are the same for every object class."""

from collections.abc import Sequence

from worker.backends.opencl.server.dispatch import HANDLERS
from worker.backends.opencl.server.driver import Status, require
from worker.backends.opencl.server.objects import CLObject
from worker.backends.opencl.server.session import Session


def register_lifetime_handlers(name: str, object_class: type[CLObject]) -> None:
    """Define clRetain<name>, clRelease<name> and, where OpenCL has it, clSet<name>DestructorCallback."""

    def retain_object(session: Session, arguments: Sequence[int]) -> int:
        session.handles.get(object_class, arguments[0]).reference_count += 1
        return 0

    def release_object(session: Session, arguments: Sequence[int]) -> int:
        session.release_object(session.handles.get(object_class, arguments[0]))
        return 0

    def set_destructor_callback(session: Session, arguments: Sequence[int]) -> int:
        cl_object = session.handles.get(object_class, arguments[0])
        require(arguments[1], Status.INVALID_VALUE)
        cl_object.callbacks.append((arguments[1], arguments[2]))
        return 0

    HANDLERS.update({f"clRetain{name}": retain_object, f"clRelease{name}": release_object})
    if name in ("Context", "MemObject"):
        HANDLERS[f"clSet{name}DestructorCallback"] = set_destructor_callback
