import json
import os
import shutil
import subprocess
import sys

import pytest

from cli import packages
from reference.errors import SetupError
from tests.submissions.cases import build_kit_sources
from tests.support.assignments import CONV2D, ROOT, write_submission

SOLUTION = CONV2D / "solutions" / "direct"


@pytest.fixture
def kernelrank(data):
    def run_command(*arguments, python_options=(), **environment):
        environment = os.environ | {"KERNELRANK_DATA": str(data)} | environment
        command = [sys.executable, *python_options, "-m", "cli", *arguments]
        return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)

    return run_command


def test_grade_prints_json_without_importing_the_service(kernelrank, small_assignment):
    process = kernelrank(
        "grade", SOLUTION, "--assignment", small_assignment, "--json", python_options=["-X", "importtime"]
    )
    assert process.returncode == 0
    result = json.loads(process.stdout)
    assert (result["verdict"], result["time_ms"]) == ("correct", result["kernel_ms"])
    assert {"message", "tests", "accuracy", "samples_ms", "points", "device", "host_ms"} < set(result)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in process.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {
        "app",
        "sqlalchemy",
        "celery",
        "kombu",
        "redis",
        "fastapi",
        "starlette",
        "pyopencl",
    }


def test_grade_accepts_the_course_directory_layout(kernelrank, small_assignment, tmp_path):
    shutil.copytree(SOLUTION, tmp_path / "opencl_functions")
    process = kernelrank("grade", tmp_path, "--assignment", small_assignment)
    assert process.stdout.startswith("Correct")
    assert "4 of 4 passed, and " in process.stdout
    assert "GFLOP/s" in process.stdout


def test_wrong_answer_exits_with_1_and_its_output_is_sanitized(kernelrank, small_assignment, tmp_path):
    directory = write_submission(
        tmp_path / "work", build_kit_sources(r'void run(Job &) { puts("\033[2J[bold]hello"); }')
    )
    process = kernelrank("grade", directory, "--assignment", small_assignment)
    assert process.returncode == 1
    assert process.stdout.startswith("Wrong answer")
    assert "\n[bold]hello" in process.stdout
    assert "\033" not in process.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([CONV2D / "include"], "Missing: opencl-functions.cpp, conv2d.cl"),
        ([SOLUTION, "--assignment", "conv3d"], "There is no assignment 'conv3d'"),
        ([SOLUTION, "--device", "abacus"], "No OpenCL device matches 'abacus'"),
        (["/no/such/folder"], "does not exist"),
    ],
)
def test_usage_errors_exit_with_2(arguments, message, kernelrank):
    process = kernelrank("grade", *arguments)
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr


def test_doctor_lists_checks_and_suggests_fixes(kernelrank, tmp_path):
    healthy = kernelrank("doctor")
    assert healthy.returncode == 0
    assert {"toolchain", "sandbox", "device"} < {line.split()[1] for line in healthy.stdout.splitlines()}
    broken = kernelrank("doctor", OCL_ICD_VENDORS=str(tmp_path), CUDA_VISIBLE_DEVICES="")
    assert broken.returncode == 2
    assert "pocl-opencl-icd). Run `kernelrank install-deps`" in broken.stdout


def test_install_deps_installs_only_missing_packages(tmp_path, monkeypatch):
    dependencies = [
        packages.SystemDependency("one", "present-dev", lambda: True),
        packages.SystemDependency("a thing", "absent-dev", lambda: False),
    ]
    monkeypatch.setattr(packages, "JUDGE_DEPENDENCIES", dependencies)
    (tmp_path / "env").symlink_to(shutil.which("env"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match=r"package manager, then try again: a thing \(Debian: absent-dev\)"):
        packages.install_missing_packages(packages.JUDGE_DEPENDENCIES)

    for name, script in ("apt-get", f'echo "$@" >> {tmp_path}/log'), ("sudo", 'exec "$@"'):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    assert packages.install_missing_packages(packages.JUDGE_DEPENDENCIES) == ["absent-dev"]
    assert (tmp_path / "log").read_text() == "update\ninstall -y --no-install-recommends absent-dev\n"
