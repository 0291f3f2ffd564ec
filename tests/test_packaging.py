"""The product works when installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest

from tests.support import installation as service
from tests.support.assignments import ROOT, read_solution, write_submission

UV = ROOT / ".tools" / "bin" / "uv"
# Imports every module, then prints each attribute of these modules that the source uses and the build lacks.
IMPORT_ALL = r"""
import ast, importlib, importlib.metadata, sys
for file in importlib.metadata.files("kernelrank"):
    if file.suffix != ".py":
        continue
    if all(part.isidentifier() for part in file.parent.parts) and file.stem not in ("__main__", "env"):
        importlib.import_module(".".join(file.with_suffix("").parts).removesuffix(".__init__"))
    tree = ast.parse(file.read_text())
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name("os" | "fcntl" | "mmap" | "signal" | "socket" as name), attribute):
                if name in imported and not hasattr(importlib.import_module(name), attribute):
                    print(f"{file}: {name}.{attribute}")
print("{}.{}".format(*sys.version_info))
"""


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree as it is now."""
    directory = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.edu"]
    for step in ["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]:
        run("git", *step, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run(UV, "build", "--wheel", "--out-dir", directory, repository)
    return next(directory.glob("*.whl"))


def test_a_git_url_installs_what_the_wheel_holds(repository, wheel, tmp_path):
    requirement = f"kernelrank @ git+{repository.as_uri()}"
    run(UV, "pip", "install", "--python", ROOT / ".venv", "--no-deps", "--target", tmp_path, requirement)
    with ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/RECORD")]
        assert "cli/main.py" in names
        assert [name for name in names if (tmp_path / name).read_bytes() != archive.read(name)] == []


def test_the_installed_wheel_grades_and_serves(wheel, small_assignment, data, tmp_path, monkeypatch):
    run(UV, "venv", "--python", ROOT / ".venv", tmp_path / "venv")
    run(UV, "pip", "install", "--python", tmp_path / "venv", "-c", ROOT / "requirements.lock", wheel)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each command compiles every library
    monkeypatch.setattr(service, "KERNELRANK", tmp_path / "venv" / "bin" / "kernelrank")
    installed = service.Installation(tmp_path, small_assignment, data)

    (bundled,) = tmp_path.glob("venv/lib/*/site-packages/reference/assignments/conv2d")
    assert sorted(path.name for path in bundled.iterdir()) == sorted(
        path.name for path in small_assignment.iterdir()
    )
    version = "{}.{}\n".format(*sys.version_info)
    assert run(tmp_path / "venv/bin/python", "-c", IMPORT_ALL, cwd=tmp_path) == version
    graded = installed.run(
        "grade", write_submission(tmp_path / "work", read_solution()), "--assignment", small_assignment
    )
    assert graded.returncode == 0, graded.stdout + graded.stderr

    token = installed.add_user("student1@example.edu")["token"]
    with installed.start_server() as server, server.client(token) as client:
        assert (
            service.wait_for_report(client, service.submit(client, read_solution()))["result"]["verdict"]
            == "correct"
        )
        for page in "/assignments/conv2d/leaderboard", "/static/site.css":
            assert client.get(page).status_code == 200


def test_the_wheel_imports_and_grades_on_the_oldest_supported_python(
    wheel, small_assignment, data, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYENV_VERSION", "3.12")  # pyenv's shims hide every version that is not selected
    run(UV, "venv", "--python", "3.12", tmp_path / "venv")
    run(UV, "pip", "install", "--python", tmp_path / "venv", "-c", ROOT / "requirements.lock", wheel)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    assert run(tmp_path / "venv/bin/python", "-c", IMPORT_ALL, cwd=tmp_path) == "3.12\n"

    submission = write_submission(tmp_path / "work", read_solution())
    command = [tmp_path / "venv/bin/kernelrank", "grade", submission, "--assignment", small_assignment]
    result = run(*command, "--json", env=os.environ | {"KERNELRANK_DATA": str(data)})
    assert json.loads(result)["verdict"] == "correct"
