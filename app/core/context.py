"""The settings and connections that the web application and the worker share within a process."""

import threading
from dataclasses import dataclass, field

from celery import Celery
from sqlalchemy import Engine
from sqlalchemy.orm import Session

from app.core.errors import NotFoundError
from app.core.settings import Settings
from reference.spec import Spec


@dataclass(frozen=True)
class AppContext:
    settings: Settings
    engine: Engine
    celery: Celery
    specs: dict[str, Spec]
    """The open assignments, by slug."""
    stopping: threading.Event = field(default_factory=threading.Event)
    """Set when the process begins to shut down."""

    def open_session(self) -> Session:
        """Routes call this directly instead of using a FastAPI dependency.

        A dependency would hold a connection while the request waits for a thread, so a burst of requests
        would leave every thread waiting for a connection.
        """
        return Session(self.engine, expire_on_commit=False)

    def get_spec(self, slug: str) -> Spec:
        if slug not in self.specs:
            raise NotFoundError(f"There is no open assignment '{slug}'. Open now: {', '.join(self.specs)}.")
        return self.specs[slug]
