"""What the steps of one `invoke` reuse under a lease, where nothing else changes the session or the state.

Rendered messages, and with them their token counts, are also kept for later turns.
"""

from dataclasses import dataclass, field

from langchain_core.messages import AnyMessage

from turnkeeper.common.caches import ENTRY_CHARS, BoundedCache, message_cache
from turnkeeper.exchange import PromptMessage
from turnkeeper.memory.rendering import Renderer
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.messages import to_entry

CACHE_KEY = "__turnkeeper_cache"
_RENDERED: BoundedCache[tuple[Entry, PromptMessage]] = message_cache()


class _ReusingRenderer(Renderer):
    def __init__(self, journal: Journal, model: str) -> None:
        super().__init__(journal, model)
        self._rendered: dict[str | None, tuple[Entry, PromptMessage]] = {}

    def __call__(self, entry: Entry) -> PromptMessage:
        known = self._rendered.get(entry.key)
        if known is None or known[0] is not entry:
            known = self._rendered[entry.key] = entry, self._from_earlier_turn(entry)
        return known[1]

    def _from_earlier_turn(self, entry: Entry) -> PromptMessage:
        # Recalled text is read anew each turn, since another process may have edited or deleted its source.
        if "recalled" in entry.data:
            return super().__call__(entry)
        key = self._journal.session.n, entry.key, self.model
        known = _RENDERED.find(key)
        if known is None or known[0] != entry:  # Comparing the whole entry also catches another process's edit.
            size = ENTRY_CHARS + len(entry.text) + len(str(entry.data))
            known = _RENDERED.put(key, (entry, super().__call__(entry)), size)
        return known[1]


@dataclass
class StepCache:
    journal: Journal | None = None
    _entries: dict[str | None, tuple[AnyMessage, Entry]] = field(default_factory=dict)
    _renderers: dict[str, Renderer] = field(default_factory=dict)

    def entry(self, message: AnyMessage) -> Entry:
        known = self._entries.get(message.id)
        if known is None or known[0] is not message:
            known = self._entries[message.id] = message, to_entry(message)
        return known[1]

    def renderer(self, journal: Journal, model: str) -> Renderer:
        if model not in self._renderers:
            self._renderers[model] = _ReusingRenderer(journal, model)
        return self._renderers[model]
