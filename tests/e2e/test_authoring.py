import io
import re
import shlex
import shutil
import zipfile
from pathlib import Path

from tests.support.installation import KERNELRANK, Installation, wait_until

PAGE = (Path(__file__).parents[2] / "docs/authoring.md").read_text()
API = "/api/v1/assignments/matmul"
PRIVATE = (b"value += a[row", b"static cl_mem matrix", b"return a @ b")


def make_edits(directory, edits):
    for names, changes in re.findall(r"^# (.+)\n((?:[-+] .+\n)+)", edits, re.MULTILINE):
        for path in (directory / name for name in names.split()):
            for old, new in re.findall(r"^- (.+)\n((?:\+ .+\n)+)", changes, re.MULTILINE):
                assert path.read_text().count(old) == 1, (path, old)
                lines = [line[2:] for line in new.splitlines()]
                path.write_text(path.read_text().replace(old, "\n".join(lines)))


def extract_archive(content):
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return b"".join(extract_archive(archive.read(name)) for name in archive.namelist())


def fetch_accessible_content(client, schema):
    """Every GET route, filled in for the solution, which is the first submission."""
    values = {"slug": "matmul", "name": "kernel.cl"}
    routes = [path for path, methods in schema["paths"].items() if "get" in methods]
    paths = {re.sub(r"{(\w+)}", lambda match: values.get(match[1], "1"), path) for path in routes}
    paths |= {path.removeprefix("/api/v1") for path in paths}
    files = ["kit.zip", "starter/kernel.cl", "starter/..%2Fsolutions%2Fdirect%2Fkernel.cl", "oracle.py"]
    paths |= {f"/assignments/matmul/{name}" for name in files} | {"/submissions/1/files/kernel.cl"}
    return b"".join(extract_archive(client.get(path).content) for path in paths)


def test_a_new_assignment_passes_its_check_as_written(installation):
    assert installation.run("assignment", "new", "sample").returncode == 0
    added = installation.run("assignment", "add", "sample")
    assert added.returncode == 0, added.stdout + added.stderr
    assert "ok    solutions/direct must pass" in added.stdout
    assert [installation.run("assignment", "remove", "sample").returncode for _ in range(2)] == [0, 2]


def test_the_authoring_page_leads_to_a_private_assignment_on_a_remote_worker(tmp_path, postgres, redis):
    assert len(PAGE.splitlines()) < 60
    (empty := tmp_path / "empty").mkdir()
    site, directory = Installation(tmp_path, "matmul", empty), tmp_path / "matmul"
    site.environment |= {
        "KERNELRANK_DATABASE_URL": postgres.create_database(),
        "KERNELRANK_BROKER_URL": redis.url,
    }
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "diff":
            make_edits(directory, block)
            continue
        for line in block.splitlines():
            done = site.run(*shlex.split(line)[1:], *["--no-check"] * (" add " in line))  # checked just now
            assert done.returncode == 0, done.stdout + done.stderr
    shutil.rmtree(directory)

    person = site.add_user("student1@example.edu")
    with (
        site.start_server(command="web") as web,
        site.start_process(KERNELRANK, "worker", KERNELRANK_DATA=str(tmp_path / "elsewhere")) as worker,
    ):
        student = web.client(person["token"])
        wait_until(lambda: worker.has_logged("is ready") and student.get(API).json()["solutions"])
        assert "Staff solution: direct" in student.get("/assignments/matmul/leaderboard").text

        student.post(re.sub(r"^http://[^/]+", "", person["sign_in_url"]))
        assert student.get("/account").status_code == 200
        schema = student.get("/api/v1/openapi.json").json()
        seen = fetch_accessible_content(student, schema)
        assert b"TODO: compute c" in seen and not any(text in seen for text in PRIVATE)
        instructor = site.add_user("staff1@example.edu", "--role", "staff")
        staff = web.client(instructor["token"])
        staff.post(re.sub(r"^http://[^/]+", "", instructor["sign_in_url"]))
        assert PRIVATE[0] in fetch_accessible_content(staff, schema)
