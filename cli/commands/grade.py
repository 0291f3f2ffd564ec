"""`kernelrank grade`: the judge, without the service."""

import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.options import DEFAULT_ASSIGNMENT, AsJson, Device, SlugOrDirectory
from reference.errors import SetupError

if TYPE_CHECKING:
    from reference.uploads.names import RequiredFiles

commands = typer.Typer()


def add_sibling_sources(path: Path, required_files: "RequiredFiles") -> list[Path]:
    """Return the paths to grade. A source file gets the other required files from its directory.

    Other copies of that source file are excluded, so that none of them replaces it.
    """
    from reference.uploads.names import is_archive

    if path.is_dir() or is_archive(path.name):
        return [path]
    if (
        required_name := required_files.match_name(path.name) or required_files.match_suffix(path.name)
    ) is None:
        return [path.parent]
    siblings = sorted(sibling for sibling in path.parent.iterdir() if sibling.is_file())
    return [
        path,
        *(
            sibling
            for sibling in siblings
            if required_files.match_name(sibling.name) not in (required_name, None)
        ),
    ]


@commands.command("grade")
def grade_submission(
    paths: Annotated[
        list[Path],
        typer.Argument(exists=True, metavar="PATH", help="The submission's folder, archive or files."),
    ],
    assignment: SlugOrDirectory = DEFAULT_ASSIGNMENT,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Build, check and time a submission. Exit status: 0 correct, 1 any other verdict, 2 not judged."""
    from cli.client.screen import open_progress_line
    from reference.installation import get_data_directory
    from reference.result import Verdict
    from reference.sources import InvalidSubmissionError, build_required_files, read_sources
    from reference.spec import load_spec
    from reference.stages import format_progress
    from worker.backends.selection import select_backend
    from worker.judge import grading as judge

    spec = load_spec(assignment)
    try:
        sources = read_sources(
            spec, *(add_sibling_sources(paths[0], build_required_files(spec)) if len(paths) == 1 else paths)
        )
        # There is no spinner, because its thread would disturb the timing.
        with open_progress_line(log_changes=False) as progress:
            result = judge.grade_submission(
                spec,
                sources,
                data_directory=get_data_directory(),
                device=device,
                progress=lambda update: progress.show_status(format_progress(update)),
                backend=select_backend(),
            )
    except SetupError:
        raise
    except InvalidSubmissionError as error:
        raise SetupError(str(error)) from error
    except Exception as error:
        traceback.print_exc()
        raise SetupError(
            "The judge failed because of an internal error, not the submission. Try `kernelrank doctor`."
        ) from error
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        from cli.report import print_report

        print_report(result)
    raise typer.Exit(0 if result.verdict is Verdict.CORRECT else 1)
