"""Broken solutions for the demo, built by applying the edits in an assignment's `mistakes.toml`."""

from pydantic import Field

from reference.errors import SetupError
from reference.sources import Sources
from reference.spec import Section, Spec, read_toml


class Mistake(Section):
    solution: str
    right: str = Field(min_length=1)
    wrong: str


class MistakesFile(Section):
    mistake: list[Mistake] = Field(default_factory=list)


def build_broken_solutions(spec: Spec, solutions: dict[str, Sources]) -> list[Sources]:
    path, broken_solutions = spec.folder / "mistakes.toml", []
    for mistake in read_toml(path, MistakesFile).mistake if path.exists() else []:
        if mistake.solution not in solutions:
            raise SetupError(f"{path} names {mistake.solution}, which is not in solutions/.")
        # TOML reads every line ending as \n.
        sources = {name: code.replace(b"\r\n", b"\n") for name, code in solutions[mistake.solution].items()}
        right, wrong = mistake.right.encode(), mistake.wrong.encode()
        if not any(right in code for code in sources.values()):
            raise SetupError(f"{path}: the solution {mistake.solution} has no '{mistake.right}'.")
        broken_solutions.append({name: code.replace(right, wrong) for name, code in sources.items()})
    return broken_solutions
