"""`kernelrank web` and `kernelrank worker` as separate processes, which share a database and a broker."""

import itertools
import shutil
import signal
from collections import Counter
from contextlib import ExitStack

import psutil
from sqlalchemy import select, text
from sqlalchemy.orm import Session

from app.features.accounts.credentials import create_api_token, create_sign_in_link
from app.features.accounts.people import add_person
from app.models.accounts import Role
from app.models.grading import Run, RunReason, RunState
from app.models.submissions import Submission
from tests.support.assignments import read_solution
from tests.support.installation import EXPIRE_LEASES_SQL, KERNELRANK, submit, wait_for_report, wait_until
from tests.support.servers import create_engine_from_url

VERSIONS = itertools.count()


def make_invalid_sources(note=""):
    """Its verdict is a compile error, which takes no device time."""
    return {"opencl-functions.cpp": b"not C++", "conv2d.cl": f"// {next(VERSIONS)} {note}".encode()}


def make_correct_sources():
    sources = read_solution()
    return sources | {"conv2d.cl": sources["conv2d.cl"] + b"\n// %d" % next(VERSIONS)}


class Deployment(ExitStack):
    def __init__(self, installation, **settings):
        super().__init__()
        self.installation, self.accepted = installation, []
        installation.environment |= {"KERNELRANK_RETRY_DELAY_S": "0", **settings}
        self.start_web()
        self.engine = create_engine_from_url(settings.get("KERNELRANK_DATABASE_URL"), installation.data)
        self.callback(self.engine.dispose)
        with Session(self.engine) as db, db.begin():
            self.token = create_api_token(db, add_person(db, "student1@example.edu", Role.STUDENT), "tests")
            self.staff_link = create_sign_in_link(db, add_person(db, "staff1@example.edu", Role.STAFF), "")
        # The staff solutions would only take time.
        self.execute_sql("UPDATE runs SET state = 'cancelled' RETURNING id")

    def start_web(self):
        self.web = self.enter_context(
            self.installation.start_server(command="web", OCL_ICD_VENDORS="/nowhere")
        )

    def start_worker(self, command=(KERNELRANK,), **settings):
        """It has warm caches in its own data directory, without the site's secret."""
        data = self.installation.directory / f"worker-{next(VERSIONS)}"
        shutil.copytree(self.installation.data / "cache", data / "cache", symlinks=True)
        running = self.installation.start_process(*command, "worker", KERNELRANK_DATA=str(data), **settings)
        return self.enter_context(running)

    def expire_leases(self):
        self.execute_sql(f"{EXPIRE_LEASES_SQL} RETURNING id")

    def freeze(self, worker):
        """Between its transactions, since it would keep their locks for as long as it is frozen."""
        process = psutil.Process(worker.process.pid)
        open_transactions_sql = """SELECT pid FROM pg_stat_activity
            WHERE datname = current_database() AND pid != pg_backend_pid() AND xact_start IS NOT NULL"""

        def stop_outside_transaction():
            process.send_signal(signal.SIGSTOP)
            wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
            if busy := self.execute_sql(open_transactions_sql):
                process.send_signal(signal.SIGCONT)
            return not busy

        wait_until(stop_outside_transaction)

    def start_ready_worker(self, **settings):
        worker = self.start_worker(**settings)
        wait_until(lambda: worker.has_logged("The worker is ready"))
        return worker

    @property
    def student(self):
        return self.enter_context(self.web.client(self.token))

    def submit(self, sources):
        self.accepted.append(path := submit(self.student, sources))
        return path

    def wait_until_running(self, path):
        wait_until(lambda: "running" in dict(self.list_runs(path)))

    def wait_for_verdict(self, path):
        return wait_for_report(self.student, path)["result"]["verdict"]

    def execute_sql(self, statement, **values):
        with self.engine.begin() as connection:
            return [tuple(row) for row in connection.execute(text(statement), values)]

    def copy_as_graded(self, count):
        """Adds so many copies of the newest submission, each with a run of its own that has ended."""
        with Session(self.engine) as db, db.begin():
            newest = db.scalars(select(Submission).order_by(Submission.id.desc())).first()
            names = ("assignment_id", "user_id", "submitted_at", "received_at", "digest")
            db.add_all(copies := [Submission(**{n: getattr(newest, n) for n in names}) for _ in range(count)])
            db.flush()
            ended = {"reason": RunReason.SUBMITTED, "priority": 0, "state": RunState.DONE}
            db.add_all(runs := [Run(submission_id=copy.id, **ended) for copy in copies])
            db.flush()
            for copy, run in zip(copies, runs, strict=True):
                copy.run_id = run.id

    def list_blocked_connections(self, lock):
        """The connections that wait for that kind of lock."""
        waiting = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = :lock"
        return self.execute_sql(waiting, lock=lock)

    def list_runs(self, path):
        query = "SELECT state, attempt FROM runs WHERE submission_id = :submission_id ORDER BY id"
        return self.execute_sql(query, submission_id=int(path.rpartition("/")[2]))

    def assert_each_graded_once(self):
        for path in self.accepted:
            self.wait_for_verdict(path)
            states = Counter(state for state, _ in self.list_runs(path))
            assert (states["done"], states["queued"], states["running"]) == (1, 0, 0)
        assert self.execute_sql("SELECT count(*) FROM submissions WHERE user_id > 0") == [
            (len(self.accepted),)
        ]
