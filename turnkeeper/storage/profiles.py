"""What each user asked to have remembered."""

from collections.abc import Iterable

from turnkeeper.common.identity import DEFAULT_USER
from turnkeeper.common.text import checked_id, one_line, storable
from turnkeeper.errors import InvalidInput
from turnkeeper.storage.database import Database

MAX_FACTS = 200
MAX_FACT_CHARS = 1000


class Profiles:
    """A profile is a list of facts, oldest first, shared by all of a user's sessions."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def get(self, *, user_id: str = DEFAULT_USER) -> list[str]:
        sql = "SELECT fact FROM profile WHERE user_id = ? ORDER BY id"
        return [fact for (fact,) in self._db.query(sql, [checked_id(user_id, "user_id")])]

    def set(self, facts: Iterable[str], *, user_id: str = DEFAULT_USER) -> None:
        """Replace the whole profile."""
        if isinstance(facts, str | dict):
            raise InvalidInput('A profile is a list of sentences, such as ["Likes tables."].')
        wanted = list(facts)

        def replace() -> None:
            self._db.query("DELETE FROM profile WHERE user_id = ?", [checked_id(user_id, "user_id")])
            for fact in wanted:
                self.add(fact, user_id=user_id)

        self._db.atomic(replace)
        self._db.scrub()

    def add(self, fact: str, *, user_id: str = DEFAULT_USER) -> None:
        """A fact that is already there is not added twice."""
        if not isinstance(fact, str) or not 0 < len(fact.strip()) <= MAX_FACT_CHARS:
            raise InvalidInput(
                f"The fact is {one_line(repr(fact), 60)}. Give text of 1 to {MAX_FACT_CHARS} characters."
            )
        fact = storable(fact.strip())

        def insert() -> None:
            known = self.get(user_id=user_id)
            if fact in known:
                return
            if len(known) >= MAX_FACTS:
                raise InvalidInput(f"The profile already holds {MAX_FACTS} facts. Forget one first.")
            self._db.query("INSERT INTO profile (user_id, fact) VALUES (?, ?)", [user_id, fact])

        self._db.atomic(insert)

    def remove(self, fact: str, *, user_id: str = DEFAULT_USER) -> bool:
        """False if the profile has no fact with exactly this text."""
        sql = "DELETE FROM profile WHERE user_id = ? AND fact = ? RETURNING id"
        values = [checked_id(user_id, "user_id"), storable(fact.strip())]
        removed = self._db.atomic(lambda: self._db.query(sql, values))
        self._db.scrub()
        return bool(removed)
