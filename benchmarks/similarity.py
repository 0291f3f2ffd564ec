"""Times the similarity report on a generated class with known copies, and counts the detected ones.

Every generated student starts from the starter kit and writes the same algorithm, with their own choice
of phrasing for each step. The programs look like submissions, but are not meant to run.
"""

import random
import re
import shutil
import statistics
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from app.features.similarity.flags import find_copy_flags
from app.features.similarity.records import ComparedSubmission
from app.features.similarity.subprocess_runner import run_class_comparison, run_pair_comparison
from reference.sources import Sources, read_sources
from reference.spec import load_spec

STUDENT_COUNT = 350
ARCHIVED_COUNT = 700
COPY_COUNT = 10
"""Copies per obfuscation. Half are from the current term and half from an archived one."""
SPEC = load_spec("conv2d")
HOST, KERNEL = SPEC.files.names
STARTER = read_sources(SPEC, SPEC.folder / "starter")
HANDOUT = """
static double elapsed_ms(cl_event event) {
    cl_ulong begin = 0, end = 0;
    clWaitForEvents(1, &event);
    clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof(begin), &begin, NULL);
    clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof(end), &end, NULL);
    return (double)(end - begin) / 1e6;
}
"""
SIZES = ["B", "C_in", "H", "W", "C_out", "k_h", "k_w", "strideH", "strideW", "dilationH", "dilationW"]
IDENTIFIER_PATTERN = re.compile(r"\b(?:my_\w+|input|weight|bias|output|" + "|".join(SIZES) + r")\b")


class ProgramGenerator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.loop_style = self.choose_variant("{0} < {1}; {0}++", "{0} < {1}; ++{0}", "{0} < {1}; {0} += 1")

    def choose_variant(self, *options: str) -> str:
        return self.random.choice(options)

    def shuffle_randomly(self, items: list[str]) -> list[str]:
        """Return `items` shuffled with probability 0.5, and otherwise unchanged."""
        return self.random.sample(items, len(items)) if self.random.random() < 0.5 else items

    def generate_loop(self, name: str, end: str) -> str:
        return f"for (int {name} = 0; {self.loop_style.format(name, end)})"

    def generate_index(self, indices: list[str], sizes: list[str]) -> str:
        if self.random.random() < 0.5:
            nested = indices[0]
            for index, size in zip(indices[1:], sizes, strict=True):
                nested = self.choose_variant(
                    f"({nested}) * {size} + {index}", f"{index} + {size} * ({nested})"
                )
            return nested
        return " + ".join(
            self.shuffle_randomly([" * ".join([index, *sizes[i:]]) for i, index in enumerate(indices)])
        )

    def generate_extent(self, size: str, axis: str) -> str:
        window = f"dilation{axis} * (k_{axis.lower()} - 1)"
        return (
            f"int {size} = "
            + self.choose_variant(f"({axis} - {window} - 1)", f"({axis} - ({window} + 1))")
            + f" / stride{axis} + 1;"
        )

    def generate_kernel(self, kernel_index: int) -> str:
        arrays = [
            f"__global {'' if name == 'output' else 'const '}float *{name}"
            for name in ("input", "weight", "bias", "output")
        ]
        ids = [
            f"int my_{name} = "
            + self.choose_variant(
                f"get_global_id({i})", f"get_group_id({i}) * get_local_size({i}) + get_local_id({i})"
            )
            + ";"
            for i, name in enumerate(["x", "y", "z"])
        ]
        row, column = (
            " + ".join(self.shuffle_randomly(terms))
            for terms in (["my_y * strideH", "my_i * dilationH"], ["my_x * strideW", "my_j * dilationW"])
        )
        pixel = (
            f"input[{self.generate_index(['my_b', 'my_c', f'({row})', f'({column})'], ['C_in', 'H', 'W'])}]"
        )
        weight = f"weight[{self.generate_index(['my_m', 'my_c', 'my_i', 'my_j'], ['C_in', 'k_h', 'k_w'])}]"
        tile = self.choose_variant("1024", "32 * 32", "TILE * TILE")
        weight_count = " * ".join(self.shuffle_randomly(["C_in", "k_h", "k_w"]))
        staging = f"""__local float my_tile[{tile}];
for (int my_t = get_local_id(0); my_t < {weight_count}; my_t += get_local_size(0))
my_tile[my_t] = weight[{self.generate_index(["my_m", "my_t"], ["C_in * k_h * k_w"])}];
barrier(CLK_LOCAL_MEM_FENCE);"""
        parameters = ", ".join(arrays + self.shuffle_randomly([f"int {size}" for size in SIZES]))
        lines = [
            f"__kernel void my_conv{kernel_index}({parameters}) {{",
            *self.shuffle_randomly(
                [*ids, self.generate_extent("my_oh", "H"), self.generate_extent("my_ow", "W")]
            ),
            self.choose_variant(
                "int my_b = my_z / C_out, my_m = my_z % C_out;",
                "int my_m = my_z % C_out;\nint my_b = my_z / C_out;",
            ),
            self.choose_variant("", staging),
            self.choose_variant(
                "if (my_x >= my_ow || my_y >= my_oh) return;", "if (!(my_y < my_oh && my_x < my_ow)) return;"
            ),
            self.choose_variant("float my_sum = 0.0f;", "float my_sum = bias[my_m];"),
            *self.shuffle_randomly(
                [
                    self.generate_loop("my_c", "C_in"),
                    self.generate_loop("my_i", "k_h"),
                    self.generate_loop("my_j", "k_w"),
                ]
            ),
            self.choose_variant(
                f"my_sum += {pixel} * {weight};",
                f"my_sum = fma({weight}, {pixel}, my_sum);",
                f"{{\nfloat my_p = {pixel};\nfloat my_w = {weight};\nmy_sum += my_p * my_w;\n}}",
            ),
            f"output[{self.generate_index(['my_b', 'my_m', 'my_y', 'my_x'], ['C_out', 'my_oh', 'my_ow'])}]"
            " = my_sum;",
            "}\n",
        ]
        return "\n".join(lines)

    def generate_host(self) -> str:
        lines = [self.generate_extent("my_oh", "H"), self.generate_extent("my_ow", "W")]
        shapes = {
            "input": "B C_in H W",
            "weight": "C_out C_in k_h k_w",
            "bias": "C_out",
            "output": "B C_out my_oh my_ow",
        }
        check = self.choose_variant("CHECK({});", "err = {};\nCHECK(err);", "err |= {};", "{};")
        for name in self.shuffle_randomly(list(shapes)):
            size = f"my_{name}_size"
            lines += [
                f"size_t {size} = "
                f"{' * '.join(self.shuffle_randomly([*shapes[name].split(), 'sizeof(float)']))};",
                f"cl_mem my_{name} = clCreateBuffer(context, CL_MEM_READ_WRITE, {size}, nullptr, &err);",
                check.format(
                    f"clEnqueueWriteBuffer(queue, my_{name}, CL_TRUE, 0, {size}, {name}, 0, NULL, NULL)"
                ),
            ]
        for i, name in enumerate([*(f"my_{name}" for name in shapes), *SIZES]):
            lines.append(check.format(f"clSetKernelArg(kernel, {i}, sizeof({name}), &{name})"))
        lines.append(
            check.format("clEnqueueNDRangeKernel(queue, kernel, 3, NULL, my_global, my_local, 0, NULL, NULL)")
        )
        return self.choose_variant("", HANDOUT) + STARTER[HOST].decode().replace(
            "// TODO: create", "\n".join(lines) + "\n//"
        )

    def generate_sources(self) -> Sources:
        kernels = "".join(
            self.generate_kernel(kernel_index) for kernel_index in range(self.random.randint(1, 4))
        )
        return {HOST: self.generate_host().encode(), KERNEL: kernels.encode()}


def rename_identifiers(code: str) -> str:
    return IDENTIFIER_PATTERN.sub(lambda name: f"v_{name[0][::-1]}", code)


def reformat_code(code: str) -> str:
    return (
        rename_identifiers(code)
        .replace(" * ", "*")
        .replace(" - ", "-")
        .replace(", ", ",\n\t")
        .replace(";\n", "; // mine\r\n")
    )


def insert_dead_code(code: str) -> str:
    lines = rename_identifiers(code).split("\n")
    return "\n".join(line + ("\n(void)0;" if i % 5 == 4 else "") for i, line in enumerate(lines))


OBFUSCATIONS: dict[str, Callable[[str, str], str]] = {
    "verbatim": lambda code, own_code: code,
    "renamed, recommented and reformatted": lambda code, own_code: reformat_code(code),
    "renamed and appended to own code": lambda code, own_code: own_code + rename_identifiers(code),
    "renamed, a dead line after every fifth": lambda code, own_code: insert_dead_code(code),
}


def generate_class() -> tuple[list[ComparedSubmission], dict[frozenset[int], str]]:
    """Return the submissions and each copied pair's obfuscation. Only kernels are copied."""
    submissions = [
        ComparedSubmission(i, i, i < STUDENT_COUNT, ProgramGenerator(i).generate_sources())
        for i in range(STUDENT_COUNT + ARCHIVED_COUNT)
    ]
    copied_pairs = {}
    for copier, label in enumerate(list(OBFUSCATIONS) * COPY_COUNT):
        source = copier + (100 if copier < len(OBFUSCATIONS) * COPY_COUNT / 2 else STUDENT_COUNT)
        code, own_code = (submissions[i].sources[KERNEL].decode() for i in (source, copier))
        submissions[copier].sources[KERNEL] = OBFUSCATIONS[label](code, own_code).encode()
        copied_pairs[frozenset((copier, source))] = label
    return submissions, copied_pairs


def measure_call(label: str, function: Callable[[], object]) -> None:
    """Print the duration of `function`, and the longest stall that a web process would have had."""
    thread = threading.Thread(target=function)
    started_at = last_wakeup_at = time.perf_counter()
    longest_s = 0.0
    thread.start()
    while thread.is_alive():
        time.sleep(0.001)
        longest_s, last_wakeup_at = max(longest_s, time.perf_counter() - last_wakeup_at), time.perf_counter()
    print(
        f"{label}: {last_wakeup_at - started_at:.2f} s; longest pause of the caller {longest_s * 1000:.0f} ms"
    )


def report_accuracy(submissions: list[ComparedSubmission], copied_pairs: dict[frozenset[int], str]) -> None:
    findings = run_class_comparison(SPEC, submissions)
    pairs = [frozenset((match.first, match.second)) for match in findings.matches]
    match_counts = Counter(copied_pairs.get(pair) for pair in pairs)
    for label in OBFUSCATIONS:
        print(f"  {label}: {match_counts[label]} of {COPY_COUNT} listed")
    print(
        f"  copies among the first {len(copied_pairs)}: "
        f"{sum(pair in copied_pairs for pair in pairs[: len(copied_pairs)])}"
    )
    print(
        f"  other pairs listed: {match_counts[None] + findings.omitted_count}; "
        f"too plain: {len(findings.too_plain)}"
    )


def report_flags(submissions: list[ComparedSubmission], large_sources: list[Sources]) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        spec = load_spec(shutil.copytree(SPEC.folder, Path(temporary_directory, "conv2d")))
        shutil.copytree(Path(__file__).parent / "tiled", spec.folder / "solutions" / "benchmark")
        for label, group in (
            ("honest", [submission.sources for submission in submissions]),
            ("1 MB", large_sources),
        ):
            times_ms, flag_count = [], 0
            for sources in group:
                started_at = time.perf_counter()
                flag_count += len(find_copy_flags(spec, sources))
                times_ms.append((time.perf_counter() - started_at) * 1000)
            print(
                f"flags, {len(group)} {label}: {flag_count} flagged; "
                f"median {statistics.median(times_ms):.0f} ms, slowest {max(times_ms):.0f} ms"
            )


def main() -> None:
    submissions, copied_pairs = generate_class()
    fillers = (
        b"a ",
        b"a b(",
        b'R"(',
        b"/*a",
        b"\n",
        b'"\\',
        b"1'",
        b"\xff",
        b"{",
        b"#",
        b"class ",
        b"[[",
        b"case ",
    )
    large_sources = [dict.fromkeys(SPEC.files.names, filler * (2**20 // len(filler))) for filler in fillers]
    sizes = [sum(map(len, submission.sources.values())) for submission in submissions]
    padded = [ComparedSubmission(-i, -i, True, sources) for i, sources in enumerate(large_sources, 1)]
    print(f"mean submission: {statistics.mean(sizes):,.0f} bytes")
    measure_call(f"{STUDENT_COUNT} students", lambda: run_class_comparison(SPEC, submissions[:STUDENT_COUNT]))
    measure_call(
        f"and {len(large_sources)} with two 1 MB files",
        lambda: run_class_comparison(SPEC, submissions[:STUDENT_COUNT] + padded),
    )
    measure_call(
        f"{STUDENT_COUNT} students and {ARCHIVED_COUNT} earlier",
        lambda: report_accuracy(submissions, copied_pairs),
    )
    measure_call("side by side", lambda: run_pair_comparison(SPEC, b"", [submissions[0], submissions[100]]))
    measure_call("side by side, 1 MB files", lambda: run_pair_comparison(SPEC, b"", [padded[1], padded[1]]))
    report_flags(submissions[:STUDENT_COUNT], large_sources)


if __name__ == "__main__":
    main()
