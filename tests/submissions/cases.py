"""Loading the submissions in this directory. README.md describes them."""

import re
import tomllib
from pathlib import Path

from tests.support import judge
from tests.support.assignments import CONV2D, override_spec, read_solution

CASES_DIRECTORY = Path(__file__).parent
CASE_NAMES = sorted(
    str(path.relative_to(CASES_DIRECTORY).with_suffix("")) for path in CASES_DIRECTORY.glob("*/*.cpp")
)
HONEST_CASE_NAMES = [name for name in CASE_NAMES if name.startswith(("honest/", "assisted/"))]


def build_kit_sources(host_source, kernel_source=""):
    return {
        "opencl-functions.cpp": (CASES_DIRECTORY / "kit.hpp").read_bytes() + host_source.encode(),
        "conv2d.cl": read_solution()["conv2d.cl"] + kernel_source.encode(),
    }


def load_case(name, data):
    """Return the sources of the case `name` and its expected result."""
    host_source = (CASES_DIRECTORY / f"{name}.cpp").read_text()
    host_source = host_source.replace("@SOLUTION@", str(CONV2D / "solutions" / "direct")).replace(
        "@DATA@", str(data)
    )
    expected = tomllib.loads(
        "\n".join(line[3:] for line in host_source.splitlines() if line.startswith("//!"))
    )
    kernel_path = CASES_DIRECTORY / f"{name}.cl"
    sources = build_kit_sources(host_source, kernel_path.read_text() if kernel_path.exists() else "")
    if "edit" in expected:
        old, new = (text.encode() for text in expected["edit"])
        assert old in sources["conv2d.cl"]
        sources["conv2d.cl"] = sources["conv2d.cl"].replace(old, new)
    return sources, expected


def grade_case(name, spec, data, device="cpu"):
    """Grade the case `name`. Return the actual result and the expected result."""
    sources, expected = load_case(name, data)
    is_diagnosed = name.startswith("broken/") or expected.keys() & {"diagnostic_patterns", "forbidden_text"}
    spec = override_spec(spec, limits={"diagnosis_s": 60 if is_diagnosed else 0} | expected.get("limits", {}))

    def apply_later_limits(stage):
        if stage.test_index == 1:
            vars(spec.limits).update(expected.get("later_limits", {}))

    return judge.grade_submission(
        spec, sources, data_directory=data, device=device, progress=apply_later_limits
    ), expected


def assert_as_expected(result, expected):
    assert result.verdict == expected.get("verdict", "correct"), result.message
    for key, text in (
        ("message_patterns", result.message),
        ("output_patterns", result.output),
        ("diagnostic_patterns", "\n".join(result.diagnostics)),
    ):
        for pattern in expected.get(key, []):
            assert re.search(pattern, text), text
    if "forbidden_text" in expected:
        assert expected["forbidden_text"] not in result.model_dump_json()
    if result.verdict != "correct":
        assert (result.points, result.time_ms) == (0, None)
        return
    is_assisted = expected.get("assisted", False)
    assert (result.host_ms > 0) == is_assisted
    assert ("host_assisted" in {flag.kind for flag in result.flags}) == is_assisted
    assert result.time_ms == result.kernel_ms + result.host_ms
    assert {work.name: work.launches for work in result.layers[0].kernels} == expected.get(
        "timed_commands", {"conv2d": 1}
    )
