"""Compiles and caches the judge's C and C++: libOpenCL, the course's helpers, the harness and the entry."""

import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import reference
from reference.directories import list_files
from reference.errors import SetupError
from reference.spec import Spec
from worker.backends.opencl.server.exports import EXPORTS
from worker.backends.opencl.system import find_compiler
from worker.judge.cache import compute_digest, compute_file_digest, get_cached_directory

_COURSE_DIRECTORY = Path(reference.__file__).parent / "course"
_CLIENT_DIRECTORY = Path(__file__).parent / "client"
CLIENT_LIBRARY = "libOpenCL.so.1"
OBJECT_FILES = ("harness.o", "entry.o", "helpers.o", "data_files.o")
INSTALL_HINT = "Run `kernelrank install-deps`."


def get_compiler() -> str:
    path = find_compiler()
    if path is None:
        raise SetupError(f"g++ is not installed. {INSTALL_HINT}")
    return path


def _generate_export_definitions() -> str:
    lines = []
    for export_index, export in enumerate(EXPORTS):
        names = [f"a{index}" for index in range(export.parameter_count)]
        parameters = ", ".join(f"word {name}" for name in names) or "void"
        request = f"(struct request){{{export_index}, 0, {{{', '.join(names) or 0}}}}}"
        errcode = names[-1] if export.has_errcode else 0
        body = f"return forward_call({request}, {export.returns_status:d}, {errcode});"
        lines.append(f"word {export.name}({parameters}) {{ {body} }}")
    return "\n".join(lines) + "\n"


def _generate_version_script() -> str:
    """Return a linker script with the ICD loader's symbol versions, which CLBlast and others require."""
    versions = defaultdict(list)
    for export in EXPORTS:
        versions[export.version].append(f"{export.name};")
    return "".join(f"{version} {{ {' '.join(names)} }};\n" for version, names in versions.items())


def build_toolchain(spec: Spec, data_directory: Path) -> Path:
    """Return the cached directory of the headers, objects and library that a host program is built from."""
    files = (
        list_files(_CLIENT_DIRECTORY)
        | list_files(_COURSE_DIRECTORY)
        | {"entry.cpp": spec.folder / "entry.cpp"}
    )
    files |= list_files(spec.folder / "include")
    generated_files = {
        "exports.inc": _generate_export_definitions(),
        "versions.map": _generate_version_script(),
    }
    linker_flags = [
        "-shared",
        "-pthread",
        f"-Wl,-soname,{CLIENT_LIBRARY},--version-script=versions.map",
        "-o",
        CLIENT_LIBRARY,
    ]
    steps = [
        ["-xc", "opencl.c", *linker_flags],
        ["-xc", "-c", "helpers.c", "-xc", "data_files.c"],
        ["-c", "harness.cpp", "entry.cpp"],
    ]

    def populate_directory(directory: Path) -> None:
        for name, path in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, directory / name)
        for name, text in generated_files.items():
            (directory / name).write_text(text)
        for step in steps:
            process = subprocess.run(
                [get_compiler(), "-O2", "-fPIC", *step], cwd=directory, capture_output=True, text=True
            )
            if process.returncode:
                raise SetupError(
                    f"The judge's C and C++ code does not compile. {INSTALL_HINT}\n{process.stderr}"
                )

    file_digests = sorted((name, compute_file_digest(path)) for name, path in files.items())
    return get_cached_directory(
        data_directory,
        "toolchain",
        compute_digest(file_digests, generated_files, steps, Path(get_compiler()).resolve()),
        populate_directory,
    )
