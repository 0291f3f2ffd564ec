"""The rows of the leaderboard page: entries, the separator rows between them, and search results."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from markupsafe import Markup

from app.features.accounts.aliases import split_words
from app.features.leaderboard.board import Board
from app.features.submissions.solutions import SolutionLine
from app.web.pager import PageRange, compute_page_range
from app.web.rendering import templates

MAX_SEARCH_LENGTH = 100
MAX_MATCHES = 100


class Position(NamedTuple):
    rank: int
    page_number: int


@lru_cache(maxsize=20_000)
def _normalise_alias(alias: str) -> str:
    return "".join(split_words(alias))


class LeaderboardTable:
    """Caches the HTML of each row, because all viewers share every row except their own."""

    def __init__(self, board: Board, solutions: Sequence[SolutionLine], is_ranked: bool) -> None:
        self.board, self.solutions, self.is_ranked = board, solutions, is_ranked
        self.max_matches = MAX_MATCHES
        self._macros: Any = templates.get_template("leaderboard/rows.html").module
        self._index_by_user_id = {
            user_id: index for index, entry in enumerate(board.entries) for user_id in entry.submissions
        }
        self._separators: dict[int, str] = defaultdict(str)
        """The HTML of the rows that precede the entry at each index."""
        self._add_time_separators()
        self._add_bonus_separators()
        self._get_shared_row = cache(self._render_row)
        self._get_shared_rows = cache(self._render_shared_rows)

    def _add_time_separators(self) -> None:
        """An entry with exactly a tier's time goes below that tier, but above an equal staff solution."""
        times_ms = [entry.time_ms for entry in self.board.entries]
        separators = [
            (tier.under_ms, bisect_left(times_ms, tier.under_ms), self._macros.tier_row(tier))
            for tier in self.board.tiers
        ]
        separators += [
            (solution.time_ms, bisect_right(times_ms, solution.time_ms), self._macros.solution_row(solution))
            for solution in self.solutions
        ]
        for _, index, html in sorted(separators):
            self._separators[index] += str(html)

    def _add_bonus_separators(self) -> None:
        """A band's heading precedes the first entry that earns its points, so it never splits a tie."""
        first_rank, ranks = 1, [entry.rank for entry in self.board.entries]
        for band in sorted(self.board.bands, key=lambda band: (-band.points, -band.through_rank)):
            if band.points and band.through_rank >= first_rank:
                if (index := bisect_left(ranks, first_rank)) < bisect_right(ranks, band.through_rank):
                    self._separators[index] += str(self._macros.band_row(first_rank, band))
                first_rank = band.through_rank + 1
        if first_rank > 1 and (index := bisect_left(ranks, first_rank)) < len(ranks):
            self._separators[index] += str(self._macros.band_row(first_rank, None))

    def _render_row(self, index: int, user_id: int | None = None) -> str:
        """Render the entry at `index`, highlighted if it belongs to `user_id`."""
        entry = self.board.entries[index]
        own_submission_id = None if user_id is None else entry.submissions.get(user_id)
        return str(self._macros.entry_row(entry, self.is_ranked, own_submission_id))

    def _render_shared_rows(self, start: int, stop: int) -> list[str]:
        return [self._separators.get(index, "") + self._get_shared_row(index) for index in range(start, stop)]

    def _find_index(self, user_id: int | None) -> int | None:
        return None if user_id is None else self._index_by_user_id.get(user_id)

    def find_position(self, user_id: int | None) -> Position | None:
        if (index := self._find_index(user_id)) is None:
            return None
        # The entry's page is the last page of a table that ends with the entry.
        return Position(
            self.board.entries[index].rank, compute_page_range(index + 1, len(self.board.entries)).page
        )

    def render_page(self, page_range: PageRange, user_id: int | None) -> Markup:
        """Highlight the row of `user_id`. If it is on another page, add it above or below this page."""
        start, stop = page_range.start, page_range.stop
        rows = self._get_shared_rows(start, stop).copy()
        if stop == page_range.total:
            rows.append(self._separators.get(stop, ""))
        if (index := self._find_index(user_id)) is not None:
            own_row = self._render_row(index, user_id)
            if start <= index < stop:
                rows[index - start] = self._separators.get(index, "") + own_row
            else:
                rows.insert(0 if index < start else len(rows), own_row)
        return Markup("".join(rows))

    def search_aliases(self, search: str) -> list[int]:
        """Return the indexes of the aliases that contain every word of `search`.

        Case, accents, spaces and punctuation are ignored.
        """
        words = set(split_words(search))
        aliases = [_normalise_alias(entry.alias) for entry in self.board.entries] if words else []
        indexes = list(range(len(aliases)))
        for word in words:
            indexes = [index for index in indexes if word in aliases[index]]
        return indexes

    def render_matches(self, indexes: Sequence[int], user_id: int | None) -> Markup:
        """Render the first `max_matches` of `indexes`, and the row of `user_id` if it is among `indexes`."""
        rows = {index: self._get_shared_row(index) for index in indexes[: self.max_matches]}
        if (own_index := self._find_index(user_id)) is not None and own_index in indexes:
            rows[own_index] = self._render_row(own_index, user_id)
        return Markup("".join(rows.values()))
