"""The real `kernelrank` command, run on a separate data directory."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
import psutil

KERNELRANK = Path(sys.executable).with_name("kernelrank")
API = "/api/v1/assignments/conv2d"
EXPIRE_LEASES_SQL = "UPDATE runs SET leased_until = started_at WHERE state = 'running'"
"""Leases are long here, since a busy machine would miss a short one. This ends those of a dead worker."""


def wait_until(condition):
    """Polls without a timeout: pytest-timeout ends a test that hangs."""
    while not (value := condition()):
        time.sleep(0.05)
    return value


@dataclass
class Server:
    process: subprocess.Popen
    log_path: Path
    address: str = ""

    @property
    def log(self):
        return self.log_path.read_text()

    def read_announced_url(self):
        assert self.process.poll() is None, self.log
        match = re.search(r"kernelrank is at (\S+) ", self.log)
        return match and match[1]

    def has_logged(self, text):
        assert self.process.poll() is None, self.log
        return text in self.log

    @property
    def staff_link(self):
        match = re.search(r"Staff sign-in link.*: (\S+)", self.log)
        return match and match[1]

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx2.Client(base_url=self.address, headers=headers, timeout=None, trust_env=False)

    def stop(self, signal_number=signal.SIGTERM):
        """Signals the whole process group, as a terminal does."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal_number)
        return self.process.wait()


class Installation:
    def __init__(self, directory, assignment, cached_data):
        self.directory = directory
        self.data = directory / "data"
        subprocess.run(["cp", "-a", cached_data, self.data], check=True)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("KERNELRANK_") or name == "KERNELRANK_DEVICE"
        }
        self.environment = inherited | {
            "KERNELRANK_DATA": str(self.data),
            "KERNELRANK_ASSIGNMENTS": str(assignment),
            "KERNELRANK_LEASE_S": "600",
        }

    def run(self, *arguments, **settings):
        return subprocess.run(
            [KERNELRANK, *arguments],
            env=self.environment | settings,
            cwd=self.directory,
            capture_output=True,
            text=True,
        )

    def add_user(self, email, *options):
        added = self.run("user", "add", email, "--json", *options)
        assert added.returncode == 0, added.stderr
        return json.loads(added.stdout)

    @contextmanager
    def start_process(self, *command, **settings):
        log_path = self.directory / f"process-{time.monotonic_ns()}.log"
        with log_path.open("w") as log:
            process = subprocess.Popen(
                command,
                env=self.environment | settings,
                cwd=self.directory,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        server = Server(process, log_path)
        try:
            yield server
        finally:
            server.stop(signal.SIGKILL)

    @contextmanager
    def start_server(self, *options, command="serve", **settings):
        with self.start_process(KERNELRANK, command, "--port", "0", *options, **settings) as server:
            server.address = wait_until(server.read_announced_url)
            yield server


def list_sandboxed_processes(judge_pid):
    """The judge's descendants without its launcher, which lasts as long as the judge."""
    processes = []
    for process in psutil.Process(judge_pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "sandbox/launcher.py" not in " ".join(process.cmdline()):
                processes.append(process)
    return processes


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def submit(client, sources):
    response = client.post(f"{API}/submissions", files=[("files", item) for item in sources.items()])
    assert response.status_code == 202, response.text
    return f"/api/v1/submissions/{response.json()['id']}"


def wait_for_report(client, path):
    report = client.get(path, params={"wait": 200}).json()
    assert report["status"] == "done", report
    return report
