"""A synthetic course on a real `kernelrank web` process, and its HTTP and CLI clients."""

import html
import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import cycle
from pathlib import Path
from typing import Any

import httpx2
from fastapi.routing import iter_route_contexts
from sqlalchemy import bindparam, func, select, update

from app.core.context import AppContext
from app.features.accounts.credentials import derive_secret
from app.features.similarity.selection import get_entrants
from app.main import create_app
from app.models.accounts import CredentialKind, Role, User
from app.models.grading import OPEN_RUN_STATES, Run, RunState
from app.models.jobs import find_running_job
from app.models.submissions import SourceFile, Submission
from app.web.access import SESSION_COOKIE
from benchmarks.features.timing import API, COMMAND, PAGE, STAFF_TARGET_S, STUDENT_TARGET_S, Timings
from benchmarks.seed_data import DEVICE, METRICS_TOKEN, SPEC, create_secrets
from benchmarks.similarity import ProgramGenerator
from reference.result import Result, Verdict

ASSIGNMENT_PATH = f"/assignments/{SPEC.slug}"
KERNELRANK = Path(sys.executable).with_name("kernelrank")
PUBLIC_PATHS = ("/healthz", "/api/v1/openapi.json", "/api/v1/docs")
CATCH_UP_S = 2
"""Seconds per 1,000 students that `drain_queue` waits for the site to read the new results."""
CORRECT_RESULT = Result(verdict=Verdict.CORRECT, message="", device=DEVICE)


def get_hidden_value(page: httpx2.Response, name: str) -> str:
    """Return the value of the first form field called `name` in `page`."""
    return html.unescape(str(re.findall(f'name="{name}" value="([^"]*)"', page.text)[0]))


class Course:
    def __init__(self, context: AppContext, directory: Path, student_count: int, seed: int) -> None:
        self.context, self.directory, self.student_count, self.rng = (
            context,
            directory,
            student_count,
            random.Random(seed),
        )
        self.timings, self.base_url, self.server_pid = Timings(), "", 0
        self.routes = [route for route in iter_route_contexts(create_app(context).routes) if route.methods]
        self.timed_commands: set[str] = set()
        """The commands that have been timed."""
        self.client = httpx2.Client(timeout=300, trust_env=False)
        self.environment = {
            name: value for name, value in os.environ.items() if "KERNELRANK_" not in name
        } | {
            "KERNELRANK_DATA": str(directory),
            "KERNELRANK_DATABASE_URL": context.settings.database_url or "",
            "KERNELRANK_METRICS_TOKEN": METRICS_TOKEN,
            "KERNELRANK_LOG_LEVEL": "error",
            "XDG_CONFIG_HOME": str(directory),
        }
        self.student_ids = self.rng.sample(range(1, student_count + 1), student_count)
        with context.open_session() as db, db.begin():
            db.add(staff := User(alias="Staff", role=Role.STAFF))
        self.staff_id = staff.id

    def write_programs(self) -> None:
        """Store sources of typical length for each submission that is compared and exported."""
        with self.context.open_session() as db, db.begin():
            files = [
                {"target_id": submission_id, "file": name, "content": content}
                for submission_id in get_entrants(db, SPEC.slug)
                for name, content in self.generate_sources().items()
            ]
            conditions = (
                SourceFile.submission_id == bindparam("target_id"),
                SourceFile.name == bindparam("file"),
            )
            db.connection().execute(update(SourceFile).where(*conditions), files)

    def generate_sources(self) -> dict[str, bytes]:
        return ProgramGenerator(self.rng.getrandbits(64)).generate_sources()

    @contextmanager
    def run_server(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self.client)
            with self.timings.measure_duration("Start the site", COMMAND, "web"):
                command = [str(KERNELRANK), "web", "--port", "0"]
                server = subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True)
                stack.enter_context(server)
                stack.callback(server.terminate)
                matches = (re.search(r"kernelrank is at (\S+)", line) for line in server.stdout or ())
                self.base_url, self.server_pid = next(filter(None, matches))[1], server.pid
                self.client.get(f"{self.base_url}/healthz").raise_for_status()
            self.timed_commands.add("web")
            self.environment["KERNELRANK_SERVER"] = self.base_url
            yield

    def find_route(self, method: str, path: str) -> str | None:
        for route in self.routes:
            if method in (route.methods or ()) and route.path_regex.match(path):
                return f"{method} {route.path}"
        return None

    def find_running_job_id(self) -> int | None:
        with self.context.open_session() as db:
            job = find_running_job(db)
        if job and job.fault:
            sys.exit(f"{job.title} failed: {job.fault}")
        return job.id if job else None

    def get_next_student_id(self) -> int:
        """Return student IDs in round-robin order, so that no student reaches a rate limit or quota."""
        self.student_ids.append(self.student_ids.pop(0))
        return self.student_ids[-1]

    def create_user_secrets(self, user_id: int) -> dict[CredentialKind, str]:
        with self.context.open_session() as db, db.begin():
            return create_secrets(db, db.get_one(User, user_id))

    def create_student_client(self, interface: str) -> "UserClient":
        return UserClient(self, interface, self.get_next_student_id())

    def create_staff_client(self, interface: str) -> "UserClient":
        return UserClient(self, interface, self.staff_id)

    def create_uploader(self) -> Callable[[], object]:
        """Return a function that sends an unranked upload. It rotates users to avoid the rate limit."""
        with self.context.open_session() as db, db.begin():
            db.add_all(users := [User(alias=f"Sender {n}", role=Role.STUDENT) for n in range(50)])
        clients, files = cycle([UserClient(self, API, user.id) for user in users]), self.generate_sources()
        return lambda: next(clients).upload(None, files, check=True)

    def list_submission_ids(self, *conditions: Any) -> list[int]:
        query = select(Submission.id).join(Run, Run.id == Submission.run_id).where(*conditions)
        with self.context.open_session() as db:
            return list(db.scalars(query.order_by(Submission.id)))

    def grade_open_runs(self, limit: int | None = None) -> None:
        """Mark up to `limit` open runs as correct, as a worker would. None means all of them."""
        open_run_ids = (
            select(Run.id).where(Run.state.in_(OPEN_RUN_STATES)).order_by(Run.submission_id).limit(limit)
        )
        time_ms = self.rng.uniform(0.5, 2) * (50 + func.abs(Run.id % 997))
        values = {"state": RunState.DONE, "device": DEVICE, "verdict": Verdict.CORRECT, "time_ms": time_ms}
        result = CORRECT_RESULT.model_dump(mode="json", exclude_defaults=True)
        with self.context.open_session() as db, db.begin():
            db.execute(
                update(Run).where(Run.id.in_(open_run_ids.correlate(None))).values(**values, result=result)
            )

    def drain_queue(self) -> None:
        """Grade all open runs, then let the site read the results, which workers produce over hours."""
        self.grade_open_runs()
        time.sleep(CATCH_UP_S * self.student_count / 1000)

    def run_command(
        self, feature: str, *arguments: str, stdin: str = "", kit: bool = False, **variables: str
    ) -> str:
        """Time a command from launch to exit in the starter kit's directory. Return its stdout."""
        program = [sys.executable, "-S", "kernelrank.pyz"] if kit else [str(KERNELRANK)]
        name = " ".join(word for word in arguments[:2] if word.isalpha())
        with self.timings.measure_duration(feature, COMMAND, name):
            process = subprocess.run(
                [*program, *arguments],
                cwd=self.directory / SPEC.slug,
                env=self.environment | variables,
                input=stdin,
                capture_output=True,
                text=True,
            )
        if process.returncode:
            sys.exit(
                f"{' '.join(arguments)} exited with status {process.returncode}: "
                f"{process.stdout}{process.stderr}"
            )
        self.timed_commands.add(name)
        return process.stdout


class UserClient:
    """An HTTP client for one user, for either the pages or the API. Paths omit /api/v1."""

    def __init__(self, course: Course, interface: str, user_id: int) -> None:
        self.course, self.interface, self.user_id = course, interface, user_id
        self.target_s = STAFF_TARGET_S if user_id == course.staff_id else STUDENT_TARGET_S
        self.uses_pages = interface == PAGE
        self.secrets = course.create_user_secrets(user_id)
        self.cookies = {SESSION_COOKIE: self.secrets[CredentialKind.SESSION]}
        self.token = self.secrets[CredentialKind.TOKEN]

    def send(self, feature: str | None, method: str, path: str, **options: Any) -> httpx2.Response:
        """Send a request and follow redirects. Record the total duration unless `feature` is None."""
        course = self.course
        if self.interface == API and path not in ("/healthz", "/metrics"):
            path = f"/api/v1{path}"
        with ExitStack() as stack:
            if feature:
                key = f"{course.find_route(method, path)} {sorted(options.get('params', ()))}"
                stack.enter_context(course.timings.measure_duration(feature, self.interface, key))
            response = self._follow_redirects(method, course.base_url + path, **options)
        if self.user_id == course.staff_id and method != "GET" and (job_id := course.find_running_job_id()):
            with course.timings.measure_duration(feature) if feature else nullcontext():
                self._wait_for_job(job_id, str(response.url))
        return response

    def _wait_for_job(self, job_id: int, page_url: str) -> None:
        while self.course.find_running_job_id():
            if self.uses_pages:
                self._follow_redirects("GET", page_url)
            else:  # a new term may revoke the token at any time
                self._send_request("GET", f"{self.course.base_url}/api/v1/jobs/{job_id}")
            time.sleep(0.1)
        if self.uses_pages:
            self._follow_redirects("GET", page_url)

    def _follow_redirects(self, method: str, url: str, **options: Any) -> httpx2.Response:
        response = self._send_request(method, url, **options)
        while response.next_request:
            response = self._send_request("GET", str(response.next_request.url))
        if response.is_error:
            sys.exit(f"{method} {url} returned {response.status_code}: {response.text[-3000:]}")
        return response

    def _send_request(self, method: str, url: str, **options: Any) -> httpx2.Response:
        course, cookie = self.course, "; ".join(map("=".join, self.cookies.items()))
        headers = {"Cookie": cookie} if self.uses_pages else {"Authorization": f"Bearer {self.token}"}
        request = course.client.build_request(method, url, headers=headers, **options)
        request.read()
        started_at = time.perf_counter()
        response = course.client.send(request)
        elapsed_s = time.perf_counter() - started_at
        # Long polls, which have a `wait` parameter, are slow by design.
        if "wait" not in request.url.params and (route := course.find_route(method, request.url.path)):
            file_match = re.search(rb'filename="(\w+\.xlsx|gradebook\.csv)"', request.content[:1000])
            label = f"{route} ({file_match[1].decode()})" if file_match else route
            target_s = STUDENT_TARGET_S if request.url.path in PUBLIC_PATHS else self.target_s
            course.timings.requests_s[label, target_s].append(elapsed_s)
        self.cookies.update(response.cookies)
        return response

    def get(self, feature: str | None, path: str, **query: object) -> httpx2.Response:
        return self.send(feature, "GET", path, params=query)

    def post(self, feature: str | None, path: str, files: Any = None, **fields: object) -> httpx2.Response:
        if self.uses_pages:
            fields["csrf"] = derive_secret(self.cookies[SESSION_COOKIE], "csrf")
        elif not files:
            return self.send(feature, "POST", path, json=fields)
        return self.send(feature, "POST", path, data=fields, files=files)

    def upload(self, feature: str | None, files: dict[str, bytes], **fields: object) -> httpx2.Response:
        return self.post(
            feature, f"{ASSIGNMENT_PATH}/submissions", [("files", f) for f in files.items()], **fields
        )
