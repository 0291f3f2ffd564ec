import re
import shutil

import pytest
from typer.testing import CliRunner

from cli.commands.authoring import TEMPLATE
from cli.main import commands
from cli.validation import validate_assignment_directory
from reference.directories import read_solutions
from reference.errors import SetupError
from reference.mistakes import build_broken_solutions
from reference.spec import BUNDLED, Files, Limits, Spec, Timing, Tolerance, list_bundled_slugs
from tests.support.assignments import ROOT

DOCS = ROOT / "docs"
FORMAT_DOCUMENTATION = (DOCS / "assignment-directory.md").read_text()
[EXAMPLE_MISTAKE] = re.findall(r"```toml\n(.*?)```", FORMAT_DOCUMENTATION, re.DOTALL)


@pytest.fixture
def directory(tmp_path):
    directory = shutil.copytree(TEMPLATE, tmp_path / "addition")
    (directory / "mistakes.toml").write_text(EXAMPLE_MISTAKE)
    return directory


@pytest.mark.parametrize("slug", list_bundled_slugs())
def test_bundled_assignments_are_valid(slug):
    assert validate_assignment_directory(BUNDLED / slug).slug == slug


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("mistakes.toml", '"direct"', '"dirct"', "names dirct, which is not in solutions/"),
        ("mistakes.toml", '"direct"', "direct", r"mistakes.toml: .*line 2"),
        ("mistakes.toml", "[[mistake]]", "[mistake]", "mistake: must be a valid list"),
        ("mistakes.toml", "wrong =", "wrnog =", "mistake.0.wrong: this key is required"),
        ("mistakes.toml", "b[column]", "b[col]", r"has no 'b\[col\]'"),
        ("spec.toml", '"src"', '"/src"', "files.kernel_folder: .*within the working directory"),
        ("spec.toml", '"src"', '"../src"', "files.kernel_folder: .*within the working directory"),
        ("spec.toml", "[1, 200]", "[200, 1]", r"write side as \[1, 200\]"),
        ("oracle.py", "return a + b", "return b", r"shape \(1, 9\), but `output_shape` is \(9, 9\)"),
    ],
)
def test_validation_error_names_the_cause(directory, name, old, new, message):
    (directory / name).write_text((directory / name).read_text().replace(old, new))
    with pytest.raises(SetupError, match=message):
        validate_assignment_directory(directory)


def test_a_mistake_of_several_lines_applies_to_files_saved_on_windows(directory):
    kernel = directory / "solutions/direct/kernel.cl"
    kernel.write_bytes(b"first\r\nsecond\r\n")
    edit = EXAMPLE_MISTAKE.replace('"b[column]"', '"""first\nsecond"""')
    (directory / "mistakes.toml").write_text(edit, "utf-8-sig", newline="\r\n")
    spec = validate_assignment_directory(directory)
    assert [sources["kernel.cl"] for sources in build_broken_solutions(spec, read_solutions(spec))] == [
        b"b[0]\n"
    ]


def test_every_key_of_the_spec_is_documented():
    text = FORMAT_DOCUMENTATION + (DOCS / "sandbox.md").read_text()
    keys = {key for model in (Spec, Files, Limits, Timing, Tolerance) for key in model.model_fields}
    assert {key for key in keys - {"folder"} if not re.search(rf"[`.]{key}[`.]", text)} == set()


def test_assignment_check_refuses_inverted_tiers(directory):
    spec_path = directory / "spec.toml"
    spec_path.write_text(spec_path.read_text().replace("points = 85", "points = 95"))
    with pytest.raises(SetupError, match="Only a faster tier may give more"):
        CliRunner().invoke(commands, ["assignment", "check", str(directory)], catch_exceptions=False)
