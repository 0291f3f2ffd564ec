"""The device server's main loop.

Usage: python -m worker.backends.opencl.server CONTROL_FD

It receives the judge's commands on the control socket, and a host program's calls on another socket.
worker/judge/server.py is the judge's end of the control socket.
"""

import ctypes
import json
import os
import select
import socket
import sys
import traceback
from pathlib import Path
from typing import Any

import pyopencl as cl

from worker.backends.opencl.server import api  # noqa: F401  (registers the handlers)
from worker.backends.opencl.server.builds import ProgramBuilder
from worker.backends.opencl.server.dispatch import serve_request
from worker.backends.opencl.server.driver import (
    Driver,
    describe_device,
    get_device_kind,
    get_model_name,
    list_devices,
)
from worker.backends.opencl.server.exports import EXPORTS
from worker.backends.opencl.server.probe import Probe
from worker.backends.opencl.server.session import Session, SessionMode
from worker.device.connection import HostConnection, HostDisconnectedError, ProtocolError
from worker.device.mapping import map_file, set_status

type Message = dict[str, Any]


def _matches_filter(device: cl.Device, device_filter: str) -> bool:
    if device_filter.lower() in ("cpu", "gpu"):
        return get_device_kind(device) == device_filter.lower()
    return (
        device_filter.lower() in get_model_name(device).lower()
        or device_filter == describe_device(device)["key"]
    )


class CommandHandler:
    """Each public method handles the judge's command of the same name.

    The positional arguments are the file descriptors sent with the command, and the keyword arguments are the
    fields of its JSON message.
    """

    def __init__(self) -> None:
        self._devices = list_devices()
        self.session: Session | None = None
        self.is_listening = False

    def open(
        self, *fds: int, device_filter: str, kernel_file: str, staging_offset: int, limit_bytes: int
    ) -> Message:
        self._host_shared_memory, self._private_shared_memory = map(map_file, fds)
        self._staging_offset, self._limit_bytes = staging_offset, limit_bytes
        matches = [device for device in self._devices if _matches_filter(device, device_filter)]
        if matches:
            self._driver = Driver(matches[0])
            self._builder = ProgramBuilder(self._driver, Path(kernel_file))
            # Build the probe now, so that a broken compiler is never blamed on a submission.
            self._probe = Probe(self._driver, self._builder)
        return {
            "devices": list(map(describe_device, self._devices)),
            "matching": list(map(describe_device, matches)),
        }

    def attach(self, fd: int, host_directory: str, **mode: Any) -> Message:
        self._builder.attach_host(Path(host_directory))
        set_status(self._private_shared_memory, "")
        connection = HostConnection(
            socket.socket(fileno=os.dup(fd)), self._host_shared_memory, self._staging_offset, EXPORTS
        )
        self.session = Session(
            self._driver,
            self._builder,
            connection,
            self._private_shared_memory,
            self._limit_bytes,
            SessionMode(**mode),
        )
        is_timed_on_gpu = self.session.meter is not None and get_device_kind(self._driver.device) == "gpu"
        self._driver.enqueue_lead_in = self._probe.enqueue_lead_in if is_timed_on_gpu else None
        self.is_listening = True
        return {}

    def report(self) -> Message:
        assert self.session
        # Flush the output of kernel printf calls.
        ctypes.CDLL(None).fflush(None)
        return self.session.build_report()

    def detach(self) -> Message:
        assert self.session
        self.session.close()
        # Without this flush, this host program's kernel printf output would appear in the next one's.
        ctypes.CDLL(None).fflush(None)
        self.session, self.is_listening = None, False
        return {}

    def probe(self) -> Message:
        return {"time_ns": self._probe.measure_time_ns()}


def serve_forever(control_socket: socket.socket) -> None:
    server = CommandHandler()
    while True:
        host_sockets = (
            [server.session.connection.host_socket] if server.session and server.is_listening else []
        )
        readable_sockets, _, _ = select.select([control_socket, *host_sockets], [], [])
        if control_socket in readable_sockets:
            packet, fds, _, _ = socket.recv_fds(control_socket, 65_536, 2)
            if not packet:
                return
            arguments = json.loads(packet)
            response = getattr(server, arguments.pop("command"))(*fds, **arguments)
            for fd in fds:
                os.close(fd)
            control_socket.send(json.dumps(response).encode())
        elif server.session:
            try:
                serve_request(server.session)
            except (HostDisconnectedError, ProtocolError):
                server.is_listening = False
                server.session.connection.host_socket.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    judge_socket = socket.socket(fileno=int(sys.argv[1]))
    judge_socket.set_inheritable(False)
    try:
        serve_forever(judge_socket)
    except Exception:
        judge_socket.send(json.dumps({"bug": traceback.format_exc()}).encode())
    os._exit(0)
