"""Notifying workers through Celery that runs are queued.

A notification has no payload, so a lost or duplicated one is harmless.
"""

import logging
import os
import re
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from celery import Celery
from kombu.connection import Connection
from kombu.exceptions import KombuError

from reference.errors import SetupError

NOTIFY_TASK_NAME = "kernelrank.grade_waiting"
SUPPORTED_SCHEMES = ("memory", "redis", "rediss", "redis+socket")
BROKER_TIMEOUT_S = 5

log = logging.getLogger(__name__)
_notify_lock = threading.Lock()


def parse_broker_scheme(broker_url: str) -> str:
    """Raise `SetupError` if `broker_url` is invalid. kombu's own error may contain the password."""
    scheme = broker_url.partition("://")[0]
    if scheme in SUPPORTED_SCHEMES and "#" not in broker_url:
        with suppress(ValueError, TypeError):  # kombu raises TypeError for an unknown option.
            connection = Connection(broker_url, ssl=True)  # type: ignore[no-untyped-call]
            if re.fullmatch(r"/?\d*", connection.virtual_host or ""):
                return scheme
    raise SetupError(
        "KERNELRANK_BROKER_URL must look like redis://:password@host:6379/0, or be left unset. "
        "Percent-encode any / ? or # in the password."
    )


def create_celery(broker_url: str) -> Celery:
    """The default `broker_url`, `memory://`, reaches only workers in the same process."""
    # CELERY_* variables belong to another program, and would override the settings below.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    scheme = parse_broker_scheme(broker_url)
    options: dict[str, float]
    if scheme == "memory":
        options = {"polling_interval": 0.02}
    else:
        options = {"socket_timeout": BROKER_TIMEOUT_S, "socket_connect_timeout": BROKER_TIMEOUT_S}
    celery = Celery("kernelrank", broker=broker_url, set_as_current=False)
    celery.conf.update(
        # By default, kombu sends the password without verifying the server's certificate.
        broker_use_ssl={"ssl_cert_reqs": ssl.CERT_REQUIRED} if scheme == "rediss" else False,
        broker_transport_options=options,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_default_queue="kernelrank",
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
    )
    return celery


def get_broker_error(celery: Celery) -> str | None:
    """Return the connection error, or None if the broker is reachable."""
    try:
        with connect_to_broker(celery):
            return None
    except KombuError as error:
        return str(error)


def notify_workers(celery: Celery) -> None:
    """Send a notification unless one is being sent, so that a stalled broker blocks only one thread.

    Workers also poll the database, so a skipped notification only delays them.
    """
    if not _notify_lock.acquire(blocking=False):
        return
    try:
        with connect_to_broker(celery) as connection:
            celery.send_task(NOTIFY_TASK_NAME, connection=connection, ignore_result=True)
    except KombuError as error:
        log.warning("The broker is unreachable, so workers poll the database for submissions: %s", error)
    finally:
        _notify_lock.release()


@contextmanager
def connect_to_broker(celery: Celery) -> Iterator[Connection]:
    """Connect without retrying. Celery's pool retries for six seconds regardless of `task_publish_retry`."""
    with celery.connection_for_write() as connection:
        yield connection.ensure_connection(max_retries=0)
