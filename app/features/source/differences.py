"""What changed between two submissions, line by line."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import Match, SequenceMatcher
from typing import Literal

from markupsafe import Markup
from pydantic import BaseModel, Field
from rapidfuzz.distance import Indel, Postfix, Prefix

from app.features.source.listing import Listing
from app.models.submissions import Submission

CONTEXT_LINES = 3
MAX_ALIGNED_LINES = 50_000
"""The largest span from the first changed line to the last. Alignment takes time quadratic in it."""
MAX_SHOWN_LINES = 3000
MAX_SHOWN_CHARACTERS = 200_000


class DiffLine(BaseModel):
    change: Literal["same", "removed", "added"]
    old_line: int | None = Field(description="The line number in the old file. Null if the line was added.")
    new_line: int | None = Field(description="The line number in the new file. Null if the line was removed.")
    text: str


class FileDiff(BaseModel):
    name: str
    added: int
    removed: int
    hunks: list[list[DiffLine]] = Field(description="Groups of changed lines, with context lines.")
    aligned: bool = Field(description="False if the changes are too long to align, and form one hunk.")
    complete: bool = Field(
        description=f"False if `hunks` is truncated at {MAX_SHOWN_LINES:,} lines or "
        f"{MAX_SHOWN_CHARACTERS:,} characters."
    )


class Alignment(SequenceMatcher[str]):
    """A `SequenceMatcher` that uses RapidFuzz's longest common subsequence, which has no slow inputs."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        # RapidFuzz compares strings in a list by their hashes. Integer codes cannot collide.
        codes: dict[str, int] = {}
        old_codes, new_codes = (
            [codes.setdefault(line, len(codes)) for line in lines] for lines in (old, new)
        )
        prefix_length = Prefix.similarity(old_codes, new_codes)
        suffix_length = Postfix.similarity(old_codes[prefix_length:], new_codes[prefix_length:])
        old_codes, new_codes = (
            old_codes[prefix_length : len(old) - suffix_length],
            new_codes[prefix_length : len(new) - suffix_length],
        )
        self.aligned = len(old_codes) * len(new_codes) <= MAX_ALIGNED_LINES**2
        middle = Indel.opcodes(old_codes, new_codes).as_matching_blocks()[:-1] if self.aligned else []
        self._blocks = [
            Match(0, 0, prefix_length),
            *(Match(prefix_length + block.a, prefix_length + block.b, block.size) for block in middle),
            Match(len(old) - suffix_length, len(new) - suffix_length, suffix_length),
        ]

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def build_hunks(alignment: Alignment, old: list[str], new: list[str]) -> tuple[list[list[DiffLine]], bool]:
    """Return the hunks up to the display limits, and whether they are complete."""
    hunks: dict[int, list[DiffLine]] = {}
    line_count = character_count = 0
    for hunk_index, group in enumerate(alignment.get_grouped_opcodes(CONTEXT_LINES)):
        for line in (line for opcode in group for line in iter_diff_lines(opcode, old, new)):
            line_count, character_count = line_count + 1, character_count + len(line.text)
            if line_count > MAX_SHOWN_LINES or character_count > MAX_SHOWN_CHARACTERS:
                return list(hunks.values()), False
            hunks.setdefault(hunk_index, []).append(line)
    return list(hunks.values()), True


def compare_lines(name: str, old: list[str], new: list[str]) -> FileDiff:
    alignment = Alignment(old, new)
    hunks, complete = build_hunks(alignment, old, new)
    unchanged_count = sum(block.size for block in alignment.get_matching_blocks())
    return FileDiff(
        name=name,
        added=len(new) - unchanged_count,
        removed=len(old) - unchanged_count,
        hunks=hunks,
        aligned=alignment.aligned,
        complete=complete,
    )


def iter_diff_lines(
    opcode: tuple[str, int, int, int, int], old: list[str], new: list[str]
) -> Iterator[DiffLine]:
    tag, old_start, old_end, new_start, new_end = opcode
    old_indices, new_indices = range(old_start, old_end), range(new_start, new_end)
    if tag == "equal":
        for old_index, new_index in zip(old_indices, new_indices, strict=True):
            yield DiffLine(change="same", old_line=old_index + 1, new_line=new_index + 1, text=old[old_index])
        return
    for old_index in old_indices:
        yield DiffLine(change="removed", old_line=old_index + 1, new_line=None, text=old[old_index])
    for new_index in new_indices:
        yield DiffLine(change="added", old_line=None, new_line=new_index + 1, text=new[new_index])


@dataclass(frozen=True)
class ComparedFile:
    old: Listing
    new: Listing
    diff: FileDiff

    def render_hunks(self) -> list[list[tuple[DiffLine, Markup]]]:
        lines = [line for hunk in self.diff.hunks for line in hunk]
        old = self.old.render_lines([line.old_line for line in lines if line.old_line and not line.new_line])
        new = self.new.render_lines([line.new_line for line in lines if line.new_line])
        return [
            [(line, new[line.new_line] if line.new_line else old[line.old_line or 0]) for line in hunk]
            for hunk in self.diff.hunks
        ]


def compare_submissions(old: Submission, new: Submission) -> list[ComparedFile]:
    """Compare the files of `old` and `new` by name. A file that one lacks is treated as empty."""
    old_files, new_files = (
        {file.name: file.content for file in submission.files} for submission in (old, new)
    )
    compared = []
    for name in sorted(old_files | new_files):
        old_listing, new_listing = Listing(old_files.get(name, b"")), Listing(new_files.get(name, b""))
        compared.append(
            ComparedFile(old_listing, new_listing, compare_lines(name, old_listing.lines, new_listing.lines))
        )
    return compared
