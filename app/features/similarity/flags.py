"""Flagging a near-copy of one of the assignment's optimised solutions, which are public."""

from collections.abc import Iterator

from app.features.similarity.fingerprints import (
    build_document,
    compute_similarity,
    compute_starter_fingerprints,
    count_shared_fingerprints,
    list_source_paths,
    load_bundled_document,
    merge_fingerprints,
)
from reference.result import Flag, FlagKind
from reference.sources import Sources
from reference.spec import Spec

NEAR_COPY_SHARE = 0.5


def iter_solution_similarities(spec: Spec, sources: Sources) -> Iterator[tuple[float, str, str]]:
    """Yield the fraction of each optimised solution's file that is in `sources`, with both names."""
    directories = [path for path in spec.folder.glob("solutions/*/") if path.name not in spec.plain_solutions]
    if not directories:
        return
    starter = compute_starter_fingerprints(spec)
    submitted = merge_fingerprints([build_document(content).fingerprints for content in sources.values()])
    for directory in directories:
        for path in list_source_paths(spec, directory):
            distinctive = load_bundled_document(path).get_fingerprints_except(starter)
            yield (
                compute_similarity(count_shared_fingerprints(distinctive, submitted), len(distinctive)),
                directory.name,
                path.name,
            )


def find_copy_flags(spec: Spec, sources: Sources) -> list[Flag]:
    """Return at most one flag, for the most similar solution, since solutions tend to share code."""
    share, solution, file_name = max(iter_solution_similarities(spec, sources), default=(0, "", ""))
    if share < NEAR_COPY_SHARE:
        return []
    message = (
        f"It contains {share:.0%} of {file_name} from the public solution '{solution}', starter code aside."
    )
    return [Flag(kind=FlagKind.NEAR_COPY, message=message)]
