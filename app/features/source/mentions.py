"""Parsing the source locations, such as "kernel.cl:12:5", in compiler and Oclgrind logs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote

from markupsafe import Markup

from app.features.source.listing import Listing, compute_page_number
from app.features.source.text import reveal_invisible
from app.models.submissions import Submission

EXCERPT_CONTEXT_LINES = 2
MAX_EXCERPT_CHARACTERS = 5000
SEVERITY = re.compile(r"\b(error|warning|note): ")
SEVERITY_CLASSES = {"error": "bad", "warning": "warn", "note": ""}


def build_source_url(submission_id: int, name: str, line: int | None = None) -> str:
    path = f"/submissions/{submission_id}/source/{quote(name)}"
    if line is None:
        return path
    return (
        f"{path}#L{line}"
        if compute_page_number(line) == 1
        else f"{path}?page={compute_page_number(line)}#L{line}"
    )


@dataclass(frozen=True)
class Diagnostic:
    name: str
    line: int
    severity: str
    text: str

    @property
    def css_class(self) -> str:
        return SEVERITY_CLASSES[self.severity]


@dataclass(frozen=True)
class Excerpt:
    diagnostic: Diagnostic
    lines: dict[int, Markup]


class LogParser:
    """Parses logs about one submission. A file is loaded only when a log refers to it."""

    def __init__(self, submission: Submission) -> None:
        self._submission_id = submission.id
        self._files = {file.name: file for file in submission.files}
        self._listings: dict[str, Listing] = {}

    def get_listing(self, name: str) -> Listing:
        if name not in self._listings:
            self._listings[name] = Listing(self._files[name].content)
        return self._listings[name]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        names = "|".join(map(re.escape, self._files)) or "(?!)"
        return re.compile(rf"(?<![\w.-])({names}):([0-9]{{1,9}})\b(?::[0-9]+)?")

    def _iter_locations(self, log: str) -> Iterator[tuple[re.Match[str], int]]:
        for match in self._pattern.finditer(log):
            line, line_count = int(match[2]), len(self.get_listing(match[1]).lines)
            if 0 < line <= line_count + 1:  # an error at the end of the file may be just past it
                yield match, min(line, line_count)

    def render_with_links(self, log: str) -> Markup:
        log = log.replace("\r\n", "\n")
        parts, offset = [], 0
        for match, line in self._iter_locations(log):
            link = Markup('<a href="{}">{}</a>').format(
                build_source_url(self._submission_id, match[1], line), match[0]
            )
            parts += [reveal_invisible(log[offset : match.start()]), link]
            offset = match.end()
        return Markup().join([*parts, reveal_invisible(log[offset:])])

    def parse_diagnostics(self, log: str) -> list[Diagnostic]:
        """Return the distinct diagnostics in `log`.

        g++ and NVIDIA print the severity after the location, and PoCL before it. Oclgrind reports only
        errors.
        """
        diagnostics = []
        for log_line in log.split("\n"):
            if log_line.startswith((" ", "\t", "In file included")):  # quoted code, or an include chain
                continue
            locations = list(self._iter_locations(log_line))
            if not locations:
                continue
            severity_match = SEVERITY.search(log_line)
            severity = severity_match[1] if severity_match else "note" if ":   " in log_line else "error"
            # PoCL appends a macro's spelling location, and Oclgrind lists both locations of a race.
            text = log_line[locations[0][0].end() :].partition(": ")[2].strip() or log_line
            text = text.removeprefix("fatal ").removeprefix(f"{severity}: ")
            locations = locations[:1] if severity_match else locations
            diagnostics += [Diagnostic(match[1], line, severity, text) for match, line in locations]
        return list(dict.fromkeys(diagnostics))

    def find_first_error(self, log: str) -> Excerpt | None:
        diagnostic = next(
            (diagnostic for diagnostic in self.parse_diagnostics(log) if diagnostic.severity == "error"), None
        )
        if diagnostic is None:
            return None
        listing = self.get_listing(diagnostic.name)
        context_range = range(
            diagnostic.line - EXCERPT_CONTEXT_LINES, diagnostic.line + EXCERPT_CONTEXT_LINES + 1
        )
        line_numbers = [line for line in context_range if 0 < line <= len(listing.lines)]
        if sum(len(listing.lines[line - 1]) for line in line_numbers) > MAX_EXCERPT_CHARACTERS:
            return None
        return Excerpt(diagnostic, listing.render_lines(line_numbers))
