"""docker-compose.yml without Docker: what it allows, and its own commands run as plain processes."""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx2
import yaml

from cli.packages import find_postgres_directory
from tests.support.assignments import ROOT, read_solution
from tests.support.installation import API, KERNELRANK, submit, wait_for_report, wait_until
from tests.support.servers import Redis, find_free_port

TEXT = (ROOT / "docker-compose.yml").read_text()
COMPOSE = yaml.safe_load(TEXT)
SERVICES = COMPOSE["services"]
INNERMOST_VARIABLE = re.compile(r"\$\{(\w+):([-?])([^${}]*)\}")
METRICS_TOKEN = "a-token-for-the-scraper"


def test_every_container_is_confined():
    escapes = {"privileged", "cap_add", "network_mode", "pid", "ipc", "userns_mode"}
    for name, service in SERVICES.items():
        assert service["user"].partition(":")[0] not in ("root", "0"), name
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"]), name
        assert service["security_opt"] == ["no-new-privileges:true"], name
        assert not escapes & service.keys(), name
        assert service.get("devices") == (["nvidia.com/gpu=all"] if name == "worker-nvidia-cdi" else None)
        assert {mount.partition(":")[0] for mount in service["volumes"]} <= COMPOSE["volumes"].keys(), name
        assert name == "migrate" or (service["healthcheck"]["test"] and service["restart"] != "no"), name
    assert f"\nUSER {SERVICES['web']['user']}\n" in (ROOT / "Dockerfile").read_text()


def test_only_the_site_is_reachable_and_by_default_only_from_this_machine():
    assert {name for name, service in SERVICES.items() if "ports" in service} == {"web"}
    assert [interpolate_variables(port, {}) for port in SERVICES["web"]["ports"]] == ["127.0.0.1:8000:8000"]
    assert COMPOSE["networks"]["inside"] == {"internal": True}
    assert {name for name, service in SERVICES.items() if service["networks"] != ["inside"]} == {"web"}


def test_no_secret_has_a_default_or_reaches_the_image():
    for name, operator, default in INNERMOST_VARIABLE.findall(TEXT):
        assert not re.search("PASSWORD|TOKEN", name) or operator == "?" or not default, name
    for service in SERVICES.values():
        for name, value in service["environment"].items():
            assert not re.search("PASSWORD|TOKEN|AUTH|BROKER", name) or "${" in value, name
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    assert not any(rule.startswith("!.") for rule in rules)


def test_the_gpu_worker_is_a_profile_and_shares_no_disk():
    gpu = SERVICES["worker-nvidia"]
    assert gpu["profiles"] == ["nvidia"]
    assert gpu["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    cdi = SERVICES["worker-nvidia-cdi"]
    assert (cdi["profiles"], cdi["command"], "deploy" in cdi) == (["nvidia-cdi"], gpu["command"], False)
    assert len({SERVICES[name]["volumes"][0] for name in ("web", "worker", "worker-nvidia")}) == 3
    for name in "web", "worker", "worker-nvidia":
        assert SERVICES[name]["depends_on"]["migrate"] == {"condition": "service_completed_successfully"}


def interpolate_variables(text, variables):
    def value(match):
        return variables[match[1]] if match[2] == "?" else variables.get(match[1], match[3])

    while INNERMOST_VARIABLE.search(text):
        text = INNERMOST_VARIABLE.sub(value, text)
    return text


class Stack:
    """Runs the file's commands with its environments. Only hosts, ports and directories differ."""

    def __init__(self, directory, postgres, redis, variables):
        self.directory, self.port = directory, find_free_port()
        self.variables = variables | {
            "POSTGRES_PASSWORD": postgres.password,
            "REDIS_PASSWORD": redis.password,
        }
        self.places = {
            "postgres:5432/kernelrank": postgres.create_database().rpartition("@")[2],
            "redis:6379": f"127.0.0.1:{redis.port}",
            "0.0.0.0": "127.0.0.1",
            "5432": str(postgres.port),
            "6379": str(redis.port),
            "8000": str(self.port),
        }

    def localize_text(self, text):
        moved = re.sub("|".join(map(re.escape, self.places)), lambda match: self.places[match[0]], text)
        return interpolate_variables(moved, self.variables)

    def options(self, name):
        own = {key: self.localize_text(value) for key, value in SERVICES[name]["environment"].items()}
        path = os.pathsep.join(map(str, [KERNELRANK.parent, os.environ["PATH"], find_postgres_directory()]))
        drivers = {key: value for key, value in os.environ.items() if key.startswith(("OCL_", "LD_"))}
        data = self.directory / SERVICES[name]["volumes"][0].partition(":")[0]
        return {"env": drivers | own | {"PATH": path, "KERNELRANK_DATA": str(data)}, "cwd": self.directory}

    def command(self, name):
        return [self.localize_text(word) for word in SERVICES[name]["command"]]

    def exec(self, name, *command, **options):
        return subprocess.run(command, capture_output=True, **self.options(name), **options)

    def is_healthy(self, name):
        kind, *command = SERVICES[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return self.exec(name, *map(self.localize_text, command)).returncode == 0

    def log(self, name):
        return (self.directory / f"{name}.log").read_text()

    @contextmanager
    def start_service(self, name):
        with (self.directory / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                self.command(name), stdout=log, stderr=log, start_new_session=True, **self.options(name)
            )
        try:
            wait_until(lambda: self.is_healthy(name) or process.poll() is not None)
            assert process.poll() is None, self.log(name)
            yield
            process.terminate()
            assert process.wait() == 0, self.log(name)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_the_files_commands_take_over_a_sqlite_course_and_grade(installation, small_assignment, postgres):
    token = installation.add_user("student1@example.edu")["token"]
    assert installation.run("backup", "course.backup.gz").returncode == 0
    installation.data.rename(installation.directory / "worker")  # for its warm caches
    (installation.directory / "worker" / "kernelrank.sqlite3").unlink()

    redis = Redis()
    variables = {"KERNELRANK_ASSIGNMENTS": str(small_assignment), "KERNELRANK_METRICS_TOKEN": METRICS_TOKEN}
    stack = Stack(installation.directory, postgres, redis, variables | {"KERNELRANK_LOG_LEVEL": "debug"})
    redis.command = [*stack.command("redis"), "--bind", "127.0.0.1", "--port", str(redis.port)]
    assert [stack.is_healthy(name) for name in ("postgres", "redis", "web")] == [True, False, False]

    with ExitStack() as running:
        running.enter_context(redis)
        assert stack.is_healthy("redis")
        assert list(redis.directory.glob("appendonly*")), "Redis keeps its data"
        assert stack.exec("migrate", *stack.command("migrate")).returncode == 0
        backup = (installation.directory / "course.backup.gz").read_bytes()
        restored = stack.exec("migrate", "kernelrank", "restore", "-", input=backup)
        assert restored.returncode == 0, restored.stderr

        running.enter_context(stack.start_service("web"))
        site = {"base_url": f"http://127.0.0.1:{stack.port}", "timeout": None, "trust_env": False}
        student = running.enter_context(httpx2.Client(headers={"Authorization": f"Bearer {token}"}, **site))
        path = submit(student, read_solution())
        assert not stack.is_healthy("worker")
        running.enter_context(stack.start_service("worker"))
        result = wait_for_report(student, path)["result"]
        assert result["verdict"] == "correct"
        wait_until(lambda: student.get(f"{API}/leaderboard").json()["entries"])

        added = stack.exec("web", "kernelrank", "user", "add", "staff1@example.edu", "--role=staff", "--json")
        assert student.post(json.loads(added.stdout)["sign_in_url"].split(str(stack.port))[1]).is_redirect
        metrics = student.get("/metrics", headers={"Authorization": f"Bearer {METRICS_TOKEN}"}).text
        assert f'kernelrank_workers{{device="{result["device"]}"}} 1.0' in metrics
        assert b"accounts: " in stack.exec("web", "kernelrank", "backup", "-").stderr

    logs = stack.log("web") + stack.log("worker")
    assert '"route": "/sign-in/{link}"' in logs
    for secret in "kr_", postgres.password, redis.password, METRICS_TOKEN, "Traceback":
        assert secret not in logs
