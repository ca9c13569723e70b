"""Keeping a session's newest checkpoint in memory, so that the next turn need not deserialize its whole window."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from turnkeeper.common.caches import ENTRY_CHARS, BoundedCache, message_cache
from turnkeeper.common.identity import LEASE_KEY
from turnkeeper.common.threads import lazy
from turnkeeper.storage.store import Store

_KEPT: BoundedCache[CheckpointTuple] = message_cache()


class NewestInMemory(BaseCheckpointSaver[str]):
    """Only for runs under `Agent`'s lease: whoever invokes the graph directly gets the messages, and may change them.

    The database still says which checkpoint is the newest, so another process's turn or edit is never missed.
    """

    store: Store
    writes_table: str

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saved = super().put(config, checkpoint, metadata, new_versions)
        if _is_leased(configurable := config["configurable"]):
            parent_id = configurable.get("checkpoint_id")
            parent: Any = parent_id and {"configurable": saved["configurable"] | {"checkpoint_id": parent_id}}
            messages = checkpoint["channel_values"].get("messages", ())
            size = ENTRY_CHARS + sum(ENTRY_CHARS + len(message.content) for message in messages)
            key = self._own, str(configurable["thread_id"]), checkpoint["id"]
            _KEPT.put(key, CheckpointTuple(saved, checkpoint, metadata, parent, []), size)
        return saved

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        configurable = config["configurable"]
        if _is_leased(configurable) and not configurable.get("checkpoint_id"):
            thread_id = str(configurable["thread_id"])
            sql = (
                f"SELECT checkpoint_id, EXISTS (SELECT 1 FROM {self.writes_table} w WHERE w.thread_id = c.thread_id "
                "AND w.checkpoint_ns = '' AND w.checkpoint_id = c.checkpoint_id) "
                "FROM checkpoints c WHERE thread_id = ? AND checkpoint_ns = '' ORDER BY checkpoint_id DESC LIMIT 1"
            )
            for newest, has_writes in self.store.db.query(sql, [thread_id]):
                # It is taken out, since the run that gets it changes it.
                if (kept := _KEPT.take((self._own, thread_id, newest))) and not has_writes:
                    return kept
        return super().get_tuple(config)

    @lazy
    def _own(self) -> object:
        """Sets this saver's checkpoints apart from those of others in the process."""
        return object()


def _is_leased(configurable: dict[str, Any]) -> bool:
    return LEASE_KEY in configurable and not configurable.get("checkpoint_ns")
