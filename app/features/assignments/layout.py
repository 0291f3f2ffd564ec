"""The description of an assignment's files, which lets clients upload only the relevant ones."""

from pydantic import BaseModel, Field

from reference.sources import build_required_files
from reference.spec import Spec
from reference.uploads import entries, names


class Patterns(BaseModel):
    """Regular expressions to search for in a path with forward slashes, ignoring case."""

    source: str = Field(description="Matches a possible source file.", examples=[r"kernel\.cl$"])
    archive: str = Field(description="Matches an archive.", examples=[r"\.zip$"])
    litter: str = Field(description="Matches a file that is always ignored.", examples=["__MACOSX/"])


class Layout(BaseModel):
    files: list[str] = Field(examples=[["host.cpp", "kernel.cl"]])
    kernel_folder: str = Field(description="The starter kit keeps the files here.", examples=["kernels"])
    file_kb: int = Field(description="The largest size of each file.", examples=[1024])
    upload_mb: int = Field(description="The largest size of an upload.", examples=[100])
    patterns: Patterns


def build_layout(spec: Spec) -> Layout:
    return Layout(
        files=list(spec.files.names),
        kernel_folder=spec.files.kernel_folder,
        file_kb=spec.limits.file_kb,
        upload_mb=entries.MAX_UPLOAD_MB,
        patterns=Patterns(
            source=build_required_files(spec).pattern,
            archive=names.ARCHIVE_PATTERN,
            litter=names.IGNORED_PATH_PATTERN,
        ),
    )
