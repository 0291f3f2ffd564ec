"""Building an assignment's starter kit from its directory."""

import io
import stat
import time
import zipfile
from pathlib import Path
from string import Template

import reference
from reference.directories import list_files
from reference.spec import Spec

PACKAGE_DIRECTORY = Path(__file__).parent
REFERENCE_DIRECTORY = Path(reference.__file__).parent


def _read_files(directory: Path, prefix: str, pattern: str = "*") -> dict[str, bytes]:
    """Return the contents of the files under `directory`, by their path below `prefix`.

    Hidden files and editor backups are skipped: they may contain the solution that a starter was made from.
    """
    paths = list_files(directory, pattern)
    return {Path(prefix, name).as_posix(): path.read_bytes() for name, path in paths.items()}


def _build_zip(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            # Zip timestamps have no time zone. One day ago is in the past everywhere, so make does not warn.
            entry = zipfile.ZipInfo(name, time.gmtime(time.time() - 24 * 3600)[:6])
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _build_client(spec: Spec, base_url: str) -> bytes:
    """Build the command-line client as a zip application that needs only the standard library."""
    main_source = f"from cli.client.standalone import main\n\nmain({base_url!r}, {spec.slug!r})\n"
    files = {"__main__.py": main_source.encode(), "cli/__init__.py": b"", "reference/__init__.py": b""}
    for package in ("cli/client", "reference/uploads"):
        files |= _read_files(REFERENCE_DIRECTORY.parent / package, package, "*.py")
    return _build_zip(files)


def build_starter_kit(spec: Spec, base_url: str) -> bytes:
    """Return the kit as a zip. It contains no token, so it is the same for all users."""
    files = _read_files(PACKAGE_DIRECTORY / "kit_files", "")
    readme = Template(files["README.md"].decode()).substitute(
        title=spec.title,
        summary=spec.summary,
        slug=spec.slug,
        address=base_url,
        folder=spec.files.kernel_folder or ".",
        host=spec.files.host,
        kernel=spec.files.kernel,
    )
    files |= {"README.md": readme.encode(), "kernelrank.pyz": _build_client(spec, base_url)}
    files |= _read_files(spec.folder / "starter", spec.files.kernel_folder)
    files |= _read_files(spec.folder / "include", "include")
    files |= _read_files(REFERENCE_DIRECTORY / "course", "helper_lib")
    return _build_zip({f"{spec.slug}/{name}": content for name, content in files.items()})
