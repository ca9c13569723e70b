"""An agent's lasting parts, shared by all of its runs."""

import copy
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import UTC, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tzlocal import get_localzone

from turnkeeper.calls.context import ToolContext
from turnkeeper.calls.hooks import HookRunner, Hooks, overrides
from turnkeeper.calls.tool import Approval, ApprovalsByName, SubAgent, ToolSource
from turnkeeper.common.threads import after_fork
from turnkeeper.common.times import checked_zone
from turnkeeper.errors import ConfigError
from turnkeeper.memory.recall import Recall
from turnkeeper.models.base import Model
from turnkeeper.models.providers import load_model, split_name
from turnkeeper.settings import load_settings
from turnkeeper.storage.checkpointer import Checkpointer
from turnkeeper.storage.sqlite import SqliteDatabase
from turnkeeper.storage.sqlite_checkpointer import SqliteCheckpointer
from turnkeeper.storage.store import Store
from turnkeeper.toolbox import Toolbox

SystemPrompt = str | Callable[[ToolContext], str]
_MODELS_KEPT = 32


class Setup:
    def __init__(
        self,
        given: Mapping[str, object],
        tools: Iterable[ToolSource] | None,
        approval: Mapping[str, Approval],
        deps: object,
        clock: Callable[[], datetime] | None,
        hooks: Iterable[Hooks] = (),
    ) -> None:
        """`given` holds the settings, where models and the system prompt may also be objects."""
        objects = {name: value for name, value in given.items() if _is_object(name, value)}
        self.settings = load_settings(**{name: given[name] for name in given.keys() - objects.keys()})
        values: dict[str, Any] = vars(self.settings) | objects
        self.system_prompt: SystemPrompt = values["system_prompt"]
        self.models: list[object] = [values["model"], *values["fallback_models"]]
        self.summary_model: object = values["summary_model"]
        self.answer_model: object = values["answer_model"]
        self.deps = deps
        self.hooks = overrides(hooks)
        self.guards: tuple[ApprovalsByName, ...] = ()
        """For a sub-agent, the `approval` of each agent above it."""
        self._clock = clock
        self._zone = _zone(self.settings.timezone)
        self._forget_models()
        after_fork(self, Setup._forget_models)
        for spec in filter(None, (*self.models, self.summary_model, self.answer_model)):
            split_name(spec) if isinstance(spec, str) else self.model(spec)
        with ExitStack() as parts:
            self.store = Store(self.settings.db, lambda: self.now().timestamp())
            parts.callback(self.store.close)
            self.checkpointer = _checkpointer(self.store, self.settings.keep_checkpoints)
            self.recall = Recall(self.store, self.settings)
            self.toolbox = Toolbox(tools, approval, self.settings)
            parts.callback(self.toolbox.close)
            self._parts = parts.pop_all()

    def now(self, zone: str = "") -> datetime:
        """In a user's zone, if one is named. A replaced clock's own time zone stands, unless one is set."""
        if zone:
            return self.now().astimezone(checked_zone(zone))
        moment = self._clock() if self._clock else datetime.now(self._zone)
        if moment.tzinfo is None:
            return moment.replace(tzinfo=self._zone)
        return moment.astimezone(self._zone) if self.settings.timezone else moment

    def model(self, spec: object, web_search: bool = False) -> Model:
        key = (spec if isinstance(spec, str) else id(spec), web_search)
        with self._loading:
            # Callers may name any model, so only the most recently used are kept.
            model = self._loaded.pop(key) if key in self._loaded else load_model(spec, self.settings, web_search)
            self._loaded[key] = model
            if len(self._loaded) > _MODELS_KEPT:
                del self._loaded[next(iter(self._loaded))]
            return model

    def hosting(self, agent: SubAgent) -> "Setup":
        """That of a sub-agent: its own models, tools and settings, on this database. It is never closed."""
        own: Setup = agent.setup
        hosted = copy.copy(own)
        hosted.store, hosted.checkpointer, hosted.recall = self.store.of_children(), self.checkpointer, self.recall
        # Delegating must not get round the parent's guards. Its other two hooks are for what the user says and reads.
        inherited = self.hooks.keys() & {"on_request", "on_call", "on_result"}
        hosted.hooks = {**own.hooks, **{at: [*own.hooks.get(at, ()), *self.hooks[at]] for at in inherited}}
        hosted.guards = agent.guards
        hosted.model = own.model  # type: ignore[method-assign]  # One cache, which a forked process resets.
        return hosted

    def hooks_for(self, user_id: str, session_id: str = "", deps: object = None) -> HookRunner:
        """For text that belongs to no run."""
        return HookRunner(self.hooks, ToolContext(user_id, session_id, self.deps if deps is None else deps))

    def close(self) -> None:
        self._parts.close()
        for model in list(self._loaded.values()):
            model.close()

    def _forget_models(self) -> None:
        """A forked process must not share its parent's connections, nor close them."""
        self._loaded: dict[object, Model] = {}
        self._loading = threading.Lock()


def _is_object(name: str, value: object) -> bool:
    if name == "system_prompt":
        return callable(value)
    if name == "fallback_models":
        return isinstance(value, list | tuple)
    return name in ("model", "summary_model", "answer_model") and not isinstance(value, str | None)


def _zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name) if name else get_localzone()
    except (ZoneInfoNotFoundError, ValueError, OSError):
        if name is None:  # TZ holds a POSIX rule, such as CST-8, which has no IANA name.
            return datetime.now().astimezone().tzinfo or UTC
        raise ConfigError(f'There is no time zone "{name}". Set AGENT_TIMEZONE to a name like Asia/Shanghai.') from None


def _checkpointer(store: Store, keep: int) -> Checkpointer:
    if isinstance(store.db, SqliteDatabase):
        return SqliteCheckpointer(store, store.db, keep)
    from turnkeeper.storage.postgres import PostgresDatabase
    from turnkeeper.storage.postgres_checkpointer import PostgresCheckpointer

    assert isinstance(store.db, PostgresDatabase)
    return PostgresCheckpointer(store, store.db, keep)
