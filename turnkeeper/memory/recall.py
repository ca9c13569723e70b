"""Search over all that a user has said and been told."""

from typing import Any

from turnkeeper.results import Hit
from turnkeeper.settings import Settings
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.store import Store


class Recall:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    def search(self, query: str, user_id: str, k: int) -> list[Hit]:
        return []

    def for_message(self, text: str, journal: Journal, first_in_window: int) -> list[list[Any]]:
        """References to the old messages that bear on a new one, as `Renderer.records` reads them."""
        return []
