"""What both checkpointers add to LangGraph's savers: fencing, pruning, copying and async forms."""

import asyncio
from abc import abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from turnkeeper.common.identity import LEASE_KEY, RUNTIME_KEY, user_of
from turnkeeper.common.image_blocks import inline_data, read_block
from turnkeeper.common.images import ImageFile
from turnkeeper.errors import InvalidInput
from turnkeeper.storage.copies import fork_session
from turnkeeper.storage.database import T, marks
from turnkeeper.storage.images import keep_images
from turnkeeper.storage.leases import fence, lost_race, was_deleted
from turnkeeper.storage.messages import newest_place
from turnkeeper.storage.newest_checkpoint import NewestInMemory
from turnkeeper.storage.store import Store

_EDITS = ("fork", "update")
_PLACE = "turnkeeper_message_seq"


class Checkpointer(NewestInMemory):
    """Comes before a stock saver among a class's bases, and shares the store's connections."""

    run_id_sql: str
    copied_columns: dict[str, str]
    """For each table, its columns other than `thread_id`."""
    on_update: Callable[[str, dict[str, Any], dict[str, Any]], None] | None = None
    """Told of `update_state` on a thread's newest checkpoint: the thread's id, and its values before and after."""

    on_branch: Callable[[str, str | None, int], None] | None = None
    """Told before a run or `update_state` starts from an older one: the thread's id, the run's user, and the `seq` of
    the conversation's last message at that checkpoint."""

    def attach(self, store: Store, keep: int) -> None:
        self.store = store
        self.keep = keep
        self.serde = JsonPlusSerializer(allowed_msgpack_modules=None)
        self._addressed: deque[str] = deque(maxlen=256)

    @abstractmethod
    def reading(self, work: Callable[[], T]) -> T: ...

    def drop_unused_values(self, thread_id: str) -> None:
        """For savers that keep channel values apart from the checkpoints."""

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        configurable = config["configurable"]
        if addressed := RUNTIME_KEY in configurable and configurable.get("checkpoint_id"):
            self._addressed.append(configurable["checkpoint_id"])  # A replay, which branches on purpose.
        stock = super().get_tuple
        try:
            saved = self.reading(lambda: stock(config))
        except ValueError as error:
            raise self.store.db.corrupt(f"a checkpoint of session {configurable['thread_id']!r}") from error
        if addressed:
            self._branch_from(saved, user_of(configurable[RUNTIME_KEY], configurable))
        return saved

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        stock = super().list
        return iter(self.reading(lambda: [*stock(config, **options)]))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        stock = super().put
        thread_id = str(config["configurable"]["thread_id"])
        namespace = config["configurable"].get("checkpoint_ns", "")
        updated = self._newest_if_updated(config, metadata)
        if metadata.get("source") == "update" and not updated and config["configurable"].get("checkpoint_id"):
            self._branch_from(self.get_tuple(config), None)
        values, files = without_image_data(config, checkpoint["channel_values"])
        checkpoint = checkpoint | {"channel_values": values}

        def write() -> RunnableConfig:
            if self._builds_on_nothing(config):
                raise was_deleted(thread_id)
            if self._admit(config) and not namespace:
                self._refuse_stale(config, checkpoint)
                self._keep_images(thread_id, files)
                self._note_progress(thread_id, checkpoint, branches=metadata.get("source") in _EDITS and not updated)
            saved = stock(config, checkpoint, self._with_place(config, checkpoint, metadata), new_versions)
            self._keep_latest(thread_id, namespace, self.keep)
            return saved

        saved = self.store.db.atomic(write)
        if updated and self.on_update:
            self.on_update(thread_id, updated.checkpoint["channel_values"], checkpoint["channel_values"])
        return saved

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        stock = super().put_writes
        stripped, files = without_image_data(config, [{channel: value} for channel, value in writes])

        def write() -> None:
            # No error: a run's first writes can overtake its first checkpoint, and the next one holds them too.
            if not self._builds_on_nothing(config):
                self._admit(config)
                self._keep_images(str(config["configurable"]["thread_id"]), files)
                stock(config, [write for each in stripped for write in each.items()], task_id, task_path)

        self.store.db.atomic(write)

    def delete_thread(self, thread_id: str) -> None:
        """A thread is a session, so its journal goes with it."""
        if row := self.store.catalog.find(str(thread_id)):
            self.store.catalog.remove([row])
        self.prune([thread_id], strategy="delete")
        self.store.catalog.scrub()

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f'There is no prune strategy {strategy!r}. Use "keep_latest" or "delete".')
        db = self.store.db

        def write() -> None:
            for thread_id in map(str, thread_ids):
                if strategy == "delete":
                    for table in db.checkpoint_tables:
                        db.query(f"DELETE FROM {table} WHERE thread_id = ?", [thread_id])
                sql = "SELECT DISTINCT checkpoint_ns FROM checkpoints WHERE thread_id = ?"
                for (namespace,) in db.query(sql, [thread_id]):
                    self._keep_latest(thread_id, namespace, 1)

        db.atomic(write)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        db, ids = self.store.db, [str(run_id) for run_id in run_ids]

        def write() -> None:
            gone = db.query(
                f"DELETE FROM checkpoints WHERE {self.run_id_sql} IN ({marks(ids)}) "
                "RETURNING thread_id, checkpoint_ns, checkpoint_id",
                ids,
            )
            where = "thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
            db.query_many(f"DELETE FROM {self.writes_table} WHERE {where}", gone)
            for thread_id in {row[0] for row in gone}:
                self.drop_unused_values(thread_id)

        if ids:
            db.atomic(write)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        db, source, target = self.store.db, str(source_thread_id), str(target_thread_id)

        def write() -> None:
            if row := self.store.catalog.find(source):
                fork_session(self.store, source, target, row.user_id)
            for table, columns in self.copied_columns.items():
                db.query(
                    f"INSERT INTO {table} (thread_id, {columns}) "
                    f"SELECT ?, {columns} FROM {table} WHERE thread_id = ? ON CONFLICT DO NOTHING",
                    [target, source],
                )

        db.atomic(write)

    def _branch_from(self, saved: CheckpointTuple | None, user_id: str | None) -> None:
        if saved is None or self.on_branch is None or saved.config["configurable"].get("checkpoint_ns"):
            return
        thread_id = str(saved.config["configurable"]["thread_id"])
        place: Any = saved.metadata.get(_PLACE, newest_place(saved.checkpoint["channel_values"].get("messages", ())))
        if (place or _PLACE in saved.metadata) and saved.checkpoint["id"] != self._newest_id(thread_id):
            self.on_branch(thread_id, user_id, place)

    def _with_place(self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata) -> Any:
        """Until `begin` has run, the state may lag the journal, so its messages do not tell where the session stood."""
        configurable = config["configurable"]
        lags = metadata.get("source") in ("input", "update") or "branch:to:begin" in checkpoint["channel_values"]
        session = lags and LEASE_KEY not in configurable and self.store.catalog.find(str(configurable["thread_id"]))
        return {**metadata, _PLACE: session.message_seq} if session else metadata

    def _newest_id(self, thread_id: str) -> str | None:
        sql = "SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = ? AND checkpoint_ns = ''"
        newest: str | None = self.store.db.query(sql, [thread_id])[0][0]
        return newest

    def _keep_images(self, thread_id: str, files: Sequence[ImageFile]) -> None:
        if files and (session := self.store.catalog.find(thread_id)):
            keep_images(self.store.db, session.n, files)

    def _newest_if_updated(self, config: RunnableConfig, metadata: CheckpointMetadata) -> CheckpointTuple | None:
        configurable = config["configurable"]
        if metadata.get("source") != "update" or configurable.get("checkpoint_ns"):
            return None
        newest = self.get_tuple({"configurable": {"thread_id": configurable["thread_id"], "checkpoint_ns": ""}})
        return newest if newest and newest.checkpoint["id"] == configurable.get("checkpoint_id") else None

    def _builds_on_nothing(self, config: RunnableConfig) -> bool:
        """True for a run without a lease whose session has been deleted, which its write would bring back."""
        configurable = config["configurable"]
        if LEASE_KEY in configurable or RUNTIME_KEY not in configurable or not configurable.get("checkpoint_id"):
            return False
        db, thread_id = self.store.db, str(configurable["thread_id"])
        return not (
            db.query(f"SELECT 1 FROM sessions WHERE id = ?{db.for_update}", [thread_id])
            or db.query("SELECT 1 FROM checkpoints WHERE thread_id = ? LIMIT 1", [thread_id])
        )

    def _admit(self, config: RunnableConfig) -> bool:
        """Check the writer's lease and user. False for a thread that is no session."""
        configurable = config["configurable"]
        thread_id, token = str(configurable["thread_id"]), configurable.get(LEASE_KEY)
        if token is None:
            if RUNTIME_KEY in configurable:
                self.store.catalog.open(thread_id, user_of(configurable[RUNTIME_KEY], configurable))
            elif self.store.catalog.find(thread_id) is None:
                return False
        fence(self.store.db, thread_id, token)
        return True

    def _refuse_stale(self, config: RunnableConfig, checkpoint: Checkpoint) -> None:
        """A run without a lease may only extend the newest checkpoint, or one it was told to start from."""
        configurable = config["configurable"]
        parent, thread_id = configurable.get("checkpoint_id"), str(configurable["thread_id"])
        if LEASE_KEY in configurable or RUNTIME_KEY not in configurable or parent in self._addressed:
            return
        if self._newest_id(thread_id) not in (None, parent, checkpoint["id"]):
            raise lost_race(thread_id)

    def _note_progress(self, thread_id: str, checkpoint: Checkpoint, *, branches: bool) -> None:
        values, db = checkpoint["channel_values"], self.store.db
        place = newest_place(values.get("messages", ()))
        sql = "UPDATE sessions SET checkpoint_seq = ? WHERE id = ? AND checkpoint_seq < ?"
        db.query(sql, [place, thread_id, place])
        if branches and "turn" in values:
            db.query("UPDATE sessions SET open_turn = ? WHERE id = ?", [values["turn"], thread_id])

    def _keep_latest(self, thread_id: str, namespace: str, count: int) -> None:
        db, where = self.store.db, "thread_id = ? AND checkpoint_ns = ?"
        sql = f"SELECT checkpoint_id FROM checkpoints WHERE {where} ORDER BY checkpoint_id DESC LIMIT 1 OFFSET ?"
        for (newest_dropped,) in db.query(sql, [thread_id, namespace, count]):
            for table in ("checkpoints", self.writes_table):
                sql = f"DELETE FROM {table} WHERE {where} AND checkpoint_id <= ?"
                db.query(sql, [thread_id, namespace, newest_dropped])
            self.drop_unused_values(thread_id)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for saved in await asyncio.to_thread(self.list, config, **options):
            yield saved

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await asyncio.to_thread(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await asyncio.to_thread(self.prune, thread_ids, strategy=strategy)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await asyncio.to_thread(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await asyncio.to_thread(self.copy_thread, source_thread_id, target_thread_id)


OWN_GRAPH_KEY = "__turnkeeper_graph"
"""In the config of the agent's graph. Another graph's nodes could not read the ids."""


def without_image_data(config: RunnableConfig, values: Any) -> tuple[Any, list[ImageFile]]:
    """A copy of the channels' values, and the images that were taken out of it."""
    configurable = config["configurable"]
    files: list[ImageFile] = []
    ours = OWN_GRAPH_KEY in configurable and not configurable.get("checkpoint_ns")
    return _by_id(values, files) if ours else values, files


def _by_id(value: Any, files: list[ImageFile]) -> Any:
    """Messages may have any form that LangGraph takes."""
    if isinstance(value, BaseMessage):
        is_text = isinstance(value.content, str)
        return value if is_text else value.model_copy(update={"content": _by_id(value.content, files)})
    if type(value) in (list, tuple):
        return type(value)(_by_id(item, files) for item in value)
    if not isinstance(value, dict):
        return value
    if inline_data(value) is None:
        return value | {
            name: _by_id(value[name], files) for name in value.keys() & {"__start__", "messages", "content"}
        }
    try:
        files.append(read_block(value))
    except InvalidInput:
        return {"type": "image", "base64": ""}  # Still no image, so it is refused again if it turns up.
    return {"type": "image", "file_id": files[-1].image.id}
