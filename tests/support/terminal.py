"""Helpers that run the client as a subprocess with its own home directory, and a proxy to its server."""

import os
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tests.support.installation import KERNELRANK


class ClientMachine:
    def __init__(self, home_directory, working_directory, command=(KERNELRANK,)):
        self.working_directory, self.command = working_directory, command
        self.logins_path = home_directory / ".config" / "kernelrank" / "logins.json"
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(home_directory), "COLUMNS": "100"}

    def start(self, *arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*self.command, *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=self.working_directory, env=self.environment, text=True, **pipes | options
        )

    def run(self, *arguments, stdin_text=""):
        return wait_for_exit(self.start(*arguments), stdin_text)

    def run_and_judge(self, course, result, *arguments):
        process = self.start(*arguments)
        stderr_text = read_stderr_until(process, "Queued")
        course.grade_queued(result)
        completed = wait_for_exit(process)
        completed.stderr = stderr_text + completed.stderr
        return completed


def wait_for_exit(process, stdin_text=""):
    stdout, stderr = process.communicate(stdin_text)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def read_stderr_until(process, expected_text):
    stderr_text = ""
    while expected_text not in stderr_text:
        stderr_text += (line := process.stderr.readline())
        assert line, stderr_text
    return stderr_text


@contextmanager
def run_tcp_server(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


class TcpProxy:
    """A request handler that forwards connections to the site, until `disconnect_all` is called."""

    def __init__(self, base_url):
        self.port, self.is_accepting, self.sockets = urlsplit(base_url).port, True, []
        self.streaming = threading.Event()

    def __call__(self, client_socket, *_):
        if self.is_accepting:
            with socket.create_connection(("127.0.0.1", self.port)) as server_socket:
                self.sockets += client_socket, server_socket
                threading.Thread(
                    target=self.forward_bytes, args=(client_socket, server_socket), daemon=True
                ).start()
                self.forward_bytes(server_socket, client_socket)

    def forward_bytes(self, source, sink):
        with suppress(OSError):
            while chunk := source.recv(65536):
                sink.sendall(chunk)
                if b"data:" in chunk:
                    self.streaming.set()
            sink.shutdown(socket.SHUT_WR)

    def disconnect_all(self):
        self.is_accepting = False
        for connection in self.sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
