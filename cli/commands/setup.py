"""`kernelrank install-deps` and `kernelrank doctor`."""

from typing import Annotated

import typer

commands = typer.Typer()


@commands.command("install-deps")
def install_dependencies(
    tests: Annotated[bool, typer.Option("--tests", help="Also install what the test suite needs.")] = False,
    gpu_tests: Annotated[
        bool, typer.Option("--gpu-tests", help="Also install what the GPU tests need.")
    ] = False,
) -> None:
    """Install the system packages that are missing."""
    from cli.packages import (
        GPU_TEST_DEPENDENCIES,
        JUDGE_DEPENDENCIES,
        TEST_DEPENDENCIES,
        install_missing_packages,
    )

    installed = install_missing_packages(
        JUDGE_DEPENDENCIES + TEST_DEPENDENCIES * tests + GPU_TEST_DEPENDENCIES * gpu_tests
    )
    print(f"Installed {', '.join(installed)}." if installed else "All system packages are present.")


@commands.command("doctor")
def run_doctor() -> None:
    """Check the devices, toolchain and sandbox, and show how to fix each error. Exit status: 2 on error."""
    from cli.doctor import run_checks

    results = list(run_checks())
    for result in results:
        print(f"{result.state:<6}{result.subject:<11}{result.message}")
    raise typer.Exit(2 if any(result.state == "ERROR" for result in results) else 0)
