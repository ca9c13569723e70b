"""The messages' embeddings. A message has at most one, from the model that last read it."""

from collections.abc import Mapping

from turnkeeper.storage.database import Database, marks
from turnkeeper.storage.search import Owner
from turnkeeper.storage.search_terms import PLACES


class Vectors:
    def __init__(self, db: Database, model: str) -> None:
        self._db = db
        self._model = model

    def read(self, owner: Owner, newest: int = PLACES) -> dict[int, bytes | None]:
        """For the `newest` messages, by id and newest first. None where this model has not read one."""
        sql = (
            "SELECT m.id, v.vector FROM search_messages m LEFT JOIN search_vectors v ON v.id = m.id AND v.model = ? "
            "WHERE m.id > ? AND m.id <= ? ORDER BY m.id DESC"
        )
        return dict(self._db.query(sql, [self._model, max(owner.last - newest, owner.n * PLACES), owner.last]))

    def save(self, vectors: Mapping[int, bytes]) -> None:
        """A message that was deleted while it was being embedded gets none."""
        ids = list(vectors)

        def write() -> None:
            sql = f"SELECT id FROM search_messages WHERE id IN ({marks(ids)}){self._db.for_update}"
            self._db.query_many(
                "INSERT INTO search_vectors VALUES (?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET model = excluded.model, vector = excluded.vector",
                [(message, self._model, vectors[message]) for (message,) in self._db.query(sql, ids)],
            )

        if ids:
            self._db.atomic(write)
