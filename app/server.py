"""The HTTP server and its listening socket."""

import errno
import resource
import socket
from types import FrameType

import uvicorn

from app.core.context import AppContext
from app.main import create_app
from app.operations.submissions.watcher import MAX_WAITERS
from app.warming import CacheWarmer
from app.web.protocol import BoundedHttpProtocol
from reference.errors import SetupError

SHUTDOWN_TIMEOUT_S = 5
KEEP_ALIVE_S = 125
"""Longer than a proxy's idle timeout, so that no proxy sends an upload on a connection that is closing."""
MIN_OPEN_FILE_LIMIT = 2 * MAX_WAITERS


def raise_open_file_limit() -> None:
    """Raise the limit on open files. The usual 1,024 is too low when a large class waits for results."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft_limit < MIN_OPEN_FILE_LIMIT:
        new_limit = (
            MIN_OPEN_FILE_LIMIT
            if hard_limit == resource.RLIM_INFINITY
            else min(MIN_OPEN_FILE_LIMIT, hard_limit)
        )
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))


def create_listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise SetupError(
                f"Port {port} is in use. Stop the program that uses it, or choose another with --port."
            ) from error
        raise SetupError(
            f"Cannot listen on {host}, port {port}: {error}. Check --host and --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_base_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class WebServer(uvicorn.Server):
    def __init__(self, site: AppContext) -> None:
        raise_open_file_limit()
        # Uvicorn's access log is off, because the path of a sign-in link is a secret.
        config = uvicorn.Config(
            app := create_app(site),
            access_log=False,
            log_config=None,
            server_header=False,
            http=BoundedHttpProtocol,
            ws="none",
            proxy_headers=False,  # app.web.proxies handles these headers
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
        )
        super().__init__(config)
        self.site = site
        self.warmer: CacheWarmer = app.state.warmer
        self.aborted = False

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.site.stopping.set()
        super().handle_exit(sig, frame)

    def abort(self) -> None:
        """Shut down because of an error, as opposed to a signal."""
        self.site.stopping.set()
        self.aborted = self.should_exit = True
