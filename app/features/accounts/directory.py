"""An in-memory index of all accounts by identifier, for matching many rows at once."""

from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy.orm import Session

from app.features.accounts.details import Details, MatchKey, list_match_keys
from app.features.accounts.listing import get_people_by_id
from app.features.accounts.schemas import Person


class AccountIndex:
    def __init__(self, people_by_id: Mapping[int, Person]) -> None:
        self.people_by_id = people_by_id
        self._owners_by_key: dict[MatchKey, list[Person]] = defaultdict(list)
        for person in people_by_id.values():
            for key in list_match_keys(vars(person)):
                self._owners_by_key[key].append(person)

    def list_owners(self, key: MatchKey) -> list[Person]:
        """Return the accounts that have the identifier `key`, including merged ones."""
        return self._owners_by_key.get(key, [])

    def list_matches(self, details: Details) -> list[Person]:
        """Return the accounts that share an identifier with `details`, ordered by ID.

        An identifier of a merged account matches the account that it was merged into.
        """
        owners = (owner for key in list_match_keys(details) for owner in self.list_owners(key))
        user_ids = {owner.merged_into_id or owner.id for owner in owners}
        return [self.people_by_id[user_id] for user_id in sorted(user_ids)]


def build_account_index(db: Session) -> AccountIndex:
    return AccountIndex(get_people_by_id(db))
