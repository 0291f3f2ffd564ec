"""Public leaderboard names. An alias must not contain a name, an email or an ID from the roster."""

import re
import secrets
import unicodedata
from functools import lru_cache
from itertools import combinations, permutations

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from app.core.errors import ConflictError, InvalidInputError
from app.models.accounts import User

ADJECTIVES = """
    Agile Amber Arctic Azure Bold Brisk Calm Clever Cobalt Copper Coral Cosmic Crimson Daring Eager Electric
    Emerald Fleet Gentle Golden Hardy Indigo Jade Keen Lively Lucid Lunar Mellow Merry Misty Nimble Noble
    Patient Polar Quiet Rapid Scarlet Silver Solar Steady Stellar Swift Tidal Vivid
""".split()  # noqa: SIM905
ANIMALS = """
    Albatross Alpaca Badger Bison Caracal Cheetah Condor Crane Dolphin Egret Falcon Finch Gazelle Gecko Heron
    Ibex Jaguar Kestrel Koala Lemur Lynx Magpie Manta Marlin Marten Narwhal Ocelot Orca Osprey Otter Panda
    Pelican Penguin Petrel Puffin Puma Quokka Raven Sparrow Tapir Tern Toucan Wombat Wren
""".split()  # noqa: SIM905
ALIAS_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ._'-]{2,29}")
WORD_PATTERN = re.compile(r"[^\W\d_]+|\d+")
MIN_FRAGMENT_LENGTH = 5
"""Shorter names and IDs match only whole words. Otherwise the name "Li" would forbid "Lively"."""
ALIAS_TAKEN_MESSAGE = "Someone else has that alias. Choose another."


def split_words(text: str) -> list[str]:
    """Return the words of `text` without case, Latin accents or punctuation. Digits form separate words.

    Marks (Unicode category M) on other letters are kept, because they include vowel signs.
    """
    if text.isascii():
        return WORD_PATTERN.findall(text.casefold())
    words: list[str] = []
    base_char = " "
    for char in unicodedata.normalize("NFKD", text).casefold():
        if unicodedata.category(char).startswith("M"):
            is_non_latin = base_char.isalpha() and not unicodedata.name(base_char, "").startswith("LATIN")
            if is_non_latin and "VARIATION SELECTOR" not in unicodedata.name(char, ""):
                words[-1] += char
            continue
        if WORD_PATTERN.fullmatch(base_char + char):
            words[-1] += char
        elif char.isalnum():
            words.append(char)
        base_char = char
    return words


@lru_cache(maxsize=20_000)
def extract_identifying_tokens(name: str, *identifiers: str | None) -> frozenset[str]:
    """Return the strings that would identify the user with `name` and `identifiers` in an alias.

    The result is cached because a student's request to change their alias needs it for every user.
    """
    name_words = [word for word in split_words(name) if len(word) > 1 and word[0].isalpha()]
    identifier_tokens = ["".join(split_words(text.partition("@")[0])) for text in identifiers if text]
    identifier_tokens += [token.lstrip("0") for token in identifier_tokens]
    return frozenset(
        [
            *name_words,
            *map("".join, permutations(name_words[:6], 2)),
            *(token for token in identifier_tokens if len(token) > 2),
        ]
    )


@lru_cache(maxsize=20_000)
def list_alias_fragments(alias: str) -> tuple[str, ...]:
    """Return each sequence of whole words in `alias`, and each substring of MIN_FRAGMENT_LENGTH or more."""
    words = split_words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", alias))
    letters = "".join(words)
    word_sequences = ("".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2))
    spans = combinations(range(len(letters) + 1), 2)
    return (
        *word_sequences,
        *(letters[start:end] for start, end in spans if end - start >= MIN_FRAGMENT_LENGTH),
    )


class AliasRegistry:
    """A snapshot of the aliases in use and of the tokens that identify users."""

    def __init__(self, db: Session) -> None:
        detail_columns = (User.name, User.email, User.login, User.student_id, User.canvas_id)
        db.flush()
        rows = db.connection().execute(select(User.id, User.alias, *detail_columns)).all()
        self.aliases_by_user_id: dict[int, str] = {row[0]: row[1] for row in rows}
        self.used_aliases = {alias.lower() for alias in self.aliases_by_user_id.values()}
        self.identifying_tokens = set[str]().union(*(extract_identifying_tokens(*row[2:]) for row in rows))

    def list_users_with_revealing_alias(self) -> list[int]:
        """Return the IDs of the users whose alias contains an identifying token."""
        return [user_id for user_id, alias in self.aliases_by_user_id.items() if self.is_revealing(alias)]

    def is_revealing(self, alias: str) -> bool:
        return not self.identifying_tokens.isdisjoint(list_alias_fragments(alias))

    def generate_alias(self) -> str:
        """Return a random alias that is unused and not revealing, and mark it as used."""
        for _ in range(1000):
            alias = f"{secrets.choice(ADJECTIVES)} {secrets.choice(ANIMALS)} {10 + secrets.randbelow(90)}"
            if alias.lower() not in self.used_aliases and not self.is_revealing(alias):
                self.used_aliases.add(alias.lower())
                return alias
        raise ConflictError("No alias is left that differs from every name on the roster.")


def replace_revealing_aliases(db: Session) -> None:
    """Replace each alias that contains an identifying token. Call it after adding names or identifiers."""
    aliases = AliasRegistry(db)
    for user_id in aliases.list_users_with_revealing_alias():
        db.get_one(User, user_id).alias = aliases.generate_alias()


def choose_alias(db: Session, user: User, text: str) -> None:
    alias = " ".join(text.split())
    if not ALIAS_PATTERN.fullmatch(alias):
        raise InvalidInputError(
            "An alias is 3 to 30 characters: letters A to Z, digits, spaces and . _ ' - after the first."
        )
    aliases = AliasRegistry(db)
    if aliases.is_revealing(alias):
        raise InvalidInputError(
            "An alias is public, so it cannot contain the name, email or ID of anyone in the course."
        )
    if alias.lower() in aliases.used_aliases - {user.alias.lower()}:
        raise ConflictError(ALIAS_TAKEN_MESSAGE)
    user.alias = alias
    try:
        db.flush()
    except IntegrityError as error:
        raise ConflictError(ALIAS_TAKEN_MESSAGE) from error
