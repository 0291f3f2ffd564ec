"""The helpers of matrix.h and img.h, called as a student's C program calls them."""

import subprocess

from worker.backends.opencl.toolchain import build_toolchain

PROGRAM = r"""
#include <stdio.h>
#include "img.h"
#include "matrix.h"

int main(void) {
    Matrix matrix, saved;
    Image raw, ppm;
    int stride;
    assert(!LoadMatrix("matrix.raw", &matrix) && !SaveMatrix("saved.raw", &matrix));
    assert(!LoadMatrix("saved.raw", &saved) && !CheckMatrix(&matrix, &saved));
    PrintMatrix(&saved);
    saved.data[4] = 9;
    assert(CheckMatrix(&matrix, &saved));

    assert(!LoadImgRaw("image.raw", &raw) && !LoadImg("image.ppm", &ppm) && !CheckImg(&raw, &ppm));
    assert(!SaveImg("saved.ppm", &raw) && !LoadStride(".", &stride) && stride == 2);
    assert(LoadMatrix("missing.raw", &matrix) && LoadMatrix("image.ppm", &matrix));
    assert(LoadImg("image.raw", &ppm));
}
"""
PIXELS = bytes([255, 0, 0, 0, 255, 255])


def test_files_load_save_and_compare(spec, data, tmp_path):
    (tmp_path / "matrix.raw").write_bytes(b"# (2, 3)\r\n1 2 3\r\n4 -5 6")
    (tmp_path / "image.raw").write_text("# (1, 2, 3)\n1 0 0\n0 1 1\n")
    (tmp_path / "image.ppm").write_bytes(b"P6\n# A comment\n2 1\n255\n" + PIXELS)
    (tmp_path / "stride.raw").write_text("2\n")
    toolchain_directory = build_toolchain(spec, data)
    command = [
        "gcc",
        "-I",
        toolchain_directory,
        toolchain_directory / "data_files.o",
        "-xc",
        "-",
        "-o",
        tmp_path / "program",
    ]
    subprocess.run(command, input=PROGRAM, text=True, check=True)

    assert subprocess.check_output(["./program"], cwd=tmp_path, text=True).splitlines() == [
        "All elements are as expected.",
        "1 2 3",
        "4 -5 6",
        "Element 4 is 9, expected -5.",
        "All elements are as expected.",
    ]
    assert (tmp_path / "saved.raw").read_text() == "# (2, 3)\n1 2 3\n4 -5 6\n"
    assert (tmp_path / "saved.ppm").read_bytes() == b"P6\n2 1\n255\n" + PIXELS
