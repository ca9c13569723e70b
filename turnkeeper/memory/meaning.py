"""How close each of a user's messages is to a query in meaning. Imported only when embeddings are on."""

import logging
from collections.abc import Sequence

import numpy as np

from turnkeeper.common.environment import redact
from turnkeeper.common.text import one_line, storable
from turnkeeper.errors import StorageError
from turnkeeper.models.embeddings import Embedder
from turnkeeper.settings import Settings
from turnkeeper.storage.search import Owner, SearchIndex
from turnkeeper.storage.search_terms import PLACES
from turnkeeper.storage.search_vectors import Vectors
from turnkeeper.storage.store import Store

_EMBEDDED_CHARS = 1000
_BATCH = 32
_CHUNK = 4096
_REST_SECONDS = 60
_FEWEST_FOR_A_BASELINE = 8

logger = logging.getLogger("turnkeeper")


class Meaning:
    def __init__(self, embedder: Embedder, store: Store, settings: Settings) -> None:
        self._embedder = embedder
        self._index = SearchIndex(store.db)
        self._vectors = Vectors(store.db, embedder.name)
        self._environment = settings.environment
        self._now = store.now
        self._resting_until = 0.0

    def closeness(self, query: str, owner: Owner, newest: int = PLACES, catch_up: int = PLACES) -> dict[int, float]:
        """By message id: 1 for the same meaning, 0 for no closer than most. Empty if the embedder fails.

        It looks at the `newest` messages, and first embeds up to `catch_up` of them that have no vector yet.
        """
        if self._now() < self._resting_until:
            return {}
        try:
            asked = _packed(self._embedder.query(storable(query[:_EMBEDDED_CHARS])))
            if not asked:
                return {}
            vectors = self._vectors.read(owner, newest)
            # Another length means that the same name now stands for another model.
            missing = [n for n, vector in vectors.items() if vector is None or len(vector) not in (0, len(asked))]
            for start in range(0, min(len(missing), catch_up), _BATCH):
                vectors |= self._embed(missing[start : start + _BATCH])
        except StorageError:
            raise
        except Exception as error:  # Each provider has errors of its own.
            self._resting_until = self._now() + _REST_SECONDS
            logger.warning(
                "Embedding with %s failed (%s), so recall goes by words alone for a minute. Check AGENT_EMBEDDINGS.",
                self._embedder.name,
                one_line(redact(str(error), self._environment), 200),
            )
            return {}
        return _closeness(asked, {n: vector for n, vector in vectors.items() if vector and len(vector) == len(asked)})

    def _embed(self, ids: Sequence[int]) -> dict[int, bytes]:
        messages = self._index.read(ids, _EMBEDDED_CHARS)
        made = self._embedder.documents([message.text for message in messages.values()]) if messages else []
        vectors = dict(zip(messages, map(_packed, made), strict=True))
        self._vectors.save(vectors)
        return vectors


def _packed(vector: Sequence[float]) -> bytes:
    """One byte for each dimension: only the direction matters."""
    values = np.nan_to_num(np.array(vector, np.float32))
    return np.round(values * (127 / np.abs(values).max())).astype(np.int8).tobytes() if values.any() else b""


def _closeness(asked: bytes, vectors: dict[int, bytes]) -> dict[int, float]:
    if not vectors:
        return {}
    query = np.frombuffer(asked, np.int8).astype(np.float32)
    packed, parts = list(vectors.values()), []
    for start in range(0, len(packed), _CHUNK):
        rows = np.frombuffer(b"".join(packed[start : start + _CHUNK]), np.int8).reshape(-1, len(asked))
        matrix = rows.astype(np.float32)
        parts.append(matrix @ query / np.sqrt(np.einsum("ij,ij->i", matrix, matrix) * (query @ query)))
    cosines = np.concatenate(parts)
    # Unrelated texts score 0.1 on one model and 0.7 on another, so the scale starts at what is usual here.
    usual = min(float(np.median(cosines) if len(packed) >= _FEWEST_FOR_A_BASELINE else cosines.min()), 0.9)
    return dict(zip(vectors, ((cosines - usual) / (1 - usual)).tolist(), strict=True))
