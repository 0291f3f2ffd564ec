"""Real PostgreSQL and Redis servers on loopback, which end with the process that started them."""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import redis

from app.core.database import build_database_url, create_database_engine
from app.core.settings import Settings
from cli.packages import find_postgres_directory

HINT = "is missing. `kernelrank install-deps --tests` installs it."
# A child is signalled when the thread that started it ends, so one lasting thread starts them all.
PARENT = ThreadPoolExecutor(1)


def find_free_port():
    """Below the range of outgoing connections, so that nothing takes it while its server restarts."""
    while True:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", 20_000 + secrets.randbelow(12_000)))
            except OSError:
                continue
            return probe.getsockname()[1]


def create_engine_from_url(url, data_directory):
    return create_database_engine(build_database_url(Settings(database_url=url), data_directory))


class Server:
    def __init__(self):
        self.port, self.password, self.process = find_free_port(), secrets.token_hex(16), None
        self.directory = Path(tempfile.mkdtemp(prefix="kernelrank-test-"))
        self.account = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        if self.process:
            return
        log = self.directory / "log"
        with log.open("ab") as output:
            self.process = PARENT.submit(
                subprocess.Popen,
                ["setpriv", "--pdeathsig", "INT", *self.command],
                cwd=self.directory,
                stdout=output,
                stderr=output,
                **self.account,
            ).result()
        while not self.is_ready():
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.02)

    def stop(self):
        """Drops every connection without waiting for it."""
        if self.process:
            self.process.send_signal(signal.SIGINT)
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        self.start()


class Postgres(Server):
    """Unless `durable`, it does not wait for the disk, which only a crash of the machine would show."""

    def __init__(self, durable=False):
        super().__init__()
        bin_directory, self.database_ids = find_postgres_directory(), itertools.count()
        assert bin_directory, f"PostgreSQL {HINT}"
        (self.directory / "password").write_text(self.password)
        (self.directory / "password").chmod(0o644)
        options = "-D data -U kernelrank -E UTF8 --locale C.UTF-8 --no-sync -A password --pwfile password"
        subprocess.run(
            [bin_directory / "initdb", *options.split()],
            cwd=self.directory,
            check=True,
            stdout=subprocess.DEVNULL,
            **self.account,
        )
        self.command = [bin_directory / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port)]
        self.command += ["-k", "", *([] if durable else ["-F", "--full_page_writes=off"])]

    def get_database_url(self, name):
        return f"postgresql://kernelrank:{self.password}@127.0.0.1:{self.port}/{name}"

    def execute(self, statement):
        with psycopg.connect(self.get_database_url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def is_ready(self):
        try:
            self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    def create_database(self, template_url="template1"):
        """Returns its URL. `copy_of` is the URL of one that nobody is connected to."""
        name = f"course_{next(self.database_ids)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template_url.rpartition('/')[2]}")
        return self.get_database_url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


class Redis(Server):
    """Keeps its data across a restart, as the one in docker-compose.yml does."""

    def __init__(self):
        super().__init__()
        assert shutil.which("redis-server"), f"Redis {HINT}"
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        self.command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.command += ["--appendonly", "yes", "--requirepass", self.password]

    def is_ready(self):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.ConnectionError:
            return False

    def flush(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()
