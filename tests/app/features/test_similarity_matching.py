import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.features.similarity.flags import find_copy_flags
from app.features.similarity.matching import compare_class
from app.features.similarity.passages import compare_pair
from app.features.similarity.records import MAX_TOKENS, ComparedSubmission
from reference.result import FlagKind
from reference.sources import read_sources
from reference.spec import load_spec

SPEC = load_spec("conv2d")
HOST, KERNEL = SPEC.files.names
TILED_DIRECTORY = Path(__file__).parents[3] / "benchmarks" / "tiled"
TILED = read_sources(SPEC, TILED_DIRECTORY)
STARTER = read_sources(SPEC, SPEC.folder / "starter")
DIRECT = read_sources(SPEC, SPEC.folder / "solutions" / "direct")
TILED_KERNEL = TILED[KERNEL]
OBFUSCATED_KERNELS = {
    "renamed": re.sub(rb"\b(sums?|items?|row|column|image|[xwmtcij]|MAPS|OW)\b", rb"my_\1_2", TILED_KERNEL),
    "commented": TILED_KERNEL.replace(b";", b"; /* caf\xe9 */").replace(b"\n", b" // mine\n"),
    "whitespace removed": re.sub(rb" *([-+*/%=<,]) *", rb"\1", TILED_KERNEL),
    "whitespace added": TILED_KERNEL.replace(b"(", b"\n\t(\n"),
    "other types and constants": TILED_KERNEL.replace(b"const ", b"")
    .replace(b"int ", b"size_t ")
    .replace(b"(0)", b"(1)"),
    "saved on Windows": b"\xef\xbb\xbf" + TILED_KERNEL.replace(b"\n", b"\r\n"),
    "bare carriage returns": TILED_KERNEL.replace(b"\n", b"\r"),
    "behind a huge comment": b"// padding\n" * 90_000 + TILED_KERNEL,
    "in a raw string": b'auto source = R"cl(' + TILED_KERNEL + b')cl";',
    "among other code": DIRECT[HOST] + TILED_KERNEL + STARTER[HOST],
}


def build_sources(code):
    return STARTER | {KERNEL: code}


def build_class(*sources):
    return [ComparedSubmission(index, index, True, files) for index, files in enumerate(sources)]


def find_similar_pairs(submissions):
    return {(match.first, match.second) for match in compare_class(SPEC, submissions).matches}


@pytest.fixture(scope="module")
def spec_with_solution(tmp_path_factory):
    directory = shutil.copytree(SPEC.folder, tmp_path_factory.mktemp("assignments") / "conv2d")
    shutil.copytree(TILED_DIRECTORY, directory / "solutions" / "quick")
    return load_spec(directory)


@pytest.mark.parametrize("obfuscation", OBFUSCATED_KERNELS)
def test_an_obfuscated_kernel_matches_in_full(obfuscation):
    (match,) = compare_class(
        SPEC, build_class(TILED, build_sources(OBFUSCATED_KERNELS[obfuscation]), DIRECT)
    ).matches
    assert (match.first, match.second, match.file, match.share) == (0, 1, KERNEL, 1)


def test_starter_code_and_plain_solutions_are_ignored():
    result = compare_class(SPEC, build_class(STARTER, STARTER, DIRECT, DIRECT, TILED))
    assert result.matches == []
    assert result.too_plain == [0, 1, 2, 3]


def test_code_shared_by_much_of_the_class_is_ignored():
    handout = STARTER | {HOST: TILED[HOST]}
    assert find_similar_pairs(build_class(*[handout] * 20, TILED, TILED)) == {(20, 21)}


def test_code_shared_by_a_small_group_is_not_boilerplate():
    assert len(find_similar_pairs(build_class(*[TILED] * 5, *[DIRECT] * 15))) == 10


def test_nobody_is_compared_with_themself_nor_earlier_terms_with_each_other():
    submissions = [
        ComparedSubmission(1, 7, False, TILED),
        ComparedSubmission(2, 8, False, TILED),
        ComparedSubmission(3, 7, True, TILED),
        ComparedSubmission(4, 7, True, TILED),
    ]
    assert find_similar_pairs(submissions) == {(4, 2)}


def test_an_empty_class_has_no_matches():
    assert find_similar_pairs([]) == set()


def test_a_file_too_long_to_compare_is_reported():
    assert compare_class(SPEC, build_class(TILED, build_sources(b"a;" * MAX_TOKENS))).too_long == [1]


def test_passages_point_at_the_same_code_on_both_sides():
    tiled, general = TILED_KERNEL.split(b"#else")
    kernel, host = compare_pair(
        SPEC, b"", build_class(TILED, build_sources(general + DIRECT[KERNEL] + tiled))
    )
    first, second = (
        {passage.number: listing.text[passage.start : passage.end] for passage in listing.passages}
        for listing in (kernel.first, kernel.second)
    )
    assert first == second
    assert "sums[m][t] += line[t + j]" in "".join(first.values())
    assert "*tap++" not in "".join(second.values())
    assert kernel.first.passages[0].first_line == 3
    assert (host.share, host.first.passages) == (0, [])


@pytest.mark.parametrize("obfuscation", OBFUSCATED_KERNELS)
def test_an_obfuscated_public_solution_is_flagged(spec_with_solution, obfuscation):
    (flag,) = find_copy_flags(spec_with_solution, build_sources(OBFUSCATED_KERNELS[obfuscation]))
    assert flag.kind is FlagKind.NEAR_COPY
    assert "100% of conv2d.cl" in flag.message


@pytest.mark.parametrize("sources", [STARTER, DIRECT, build_sources(TILED_KERNEL[:500])])
def test_plain_solutions_and_a_few_copied_lines_are_not_flagged(spec_with_solution, sources):
    assert find_copy_flags(spec_with_solution, sources) == []


@pytest.mark.parametrize(
    "filler", [b"a b(", b'R"(', b'LR"-(', b"/*a", b'"\\', b"\xff", b"namespace a{", b"class [[", b"\n"]
)
def test_a_megabyte_of_pathological_input_is_not_flagged(spec_with_solution, filler):
    assert find_copy_flags(spec_with_solution, build_sources(filler * (2**20 // len(filler)))) == []


@given(st.binary() | st.text("R\"'\\/*#(){}[];:-0x1.e \n\ra").map(str.encode))
def test_arbitrary_bytes_after_a_copy_neither_raise_nor_hide_it(spec_with_solution, noise):
    assert len(find_copy_flags(spec_with_solution, {HOST: noise, KERNEL: TILED_KERNEL + noise})) == 1
