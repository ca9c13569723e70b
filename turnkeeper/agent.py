"""`Agent`: one call takes a user, a session and a message."""

import os
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal, Self, TypedDict, Unpack

from langchain_core.callbacks import Callbacks
from langchain_core.language_models import BaseChatModel
from langgraph.pregel import Pregel
from pydantic import BaseModel

from turnkeeper import turns
from turnkeeper.caller import Caller
from turnkeeper.calls.context import ToolContext
from turnkeeper.calls.hooks import Hooks
from turnkeeper.calls.tool import Approval, Tool, ToolSource, tool
from turnkeeper.common.identity import DEFAULT_USER
from turnkeeper.common.images import ImageSource
from turnkeeper.common.times import checked_zone
from turnkeeper.errors import InvalidInput
from turnkeeper.files.incoming import FileSource
from turnkeeper.graph import Context, build_graph
from turnkeeper.guidance import warm_up
from turnkeeper.inbox import InboxJob, due_jobs, take_all
from turnkeeper.models.base import Model
from turnkeeper.nodes.shared.options import checked_rounds
from turnkeeper.nodes.shared.reconcile import record_update
from turnkeeper.nodes.shared.replacing import follow_checkpoint
from turnkeeper.nodes.shared.sub_agents import sub_agent
from turnkeeper.plain_reply import PlainMessage, plain_reply
from turnkeeper.results import Event, Hit, Turn
from turnkeeper.sessions import Sessions
from turnkeeper.sessions.finding import Found, find_sessions
from turnkeeper.setup import Setup, SystemPrompt
from turnkeeper.storage.checkpointer import OWN_GRAPH_KEY
from turnkeeper.storage.keys import Keys
from turnkeeper.turns import Job, new_session_id

_RANKED_HITS = 100


class TurnOptions(TypedDict, total=False):
    user_id: str
    """Left out: `default`."""
    deps: Any
    model: str | None
    system_prompt: str | None
    max_rounds: int | None
    """These four replace the agent's own for this call."""
    timezone: str | None
    """The user's, such as `Asia/Shanghai`. The session keeps it."""
    output: type[BaseModel] | None
    """A class for `turn.output`."""
    callbacks: Callbacks
    """LangChain callback handlers. They see the turn, and each of its steps, model requests and tool runs."""


class SendOptions(TurnOptions, total=False):
    session_id: str | None
    """Left out: a new UUID."""
    request_id: str | None
    """Sending it again returns the same turn."""
    images: Sequence[ImageSource] | None
    """Paths or bytes. With these, the message may be empty."""
    files: Sequence[FileSource] | None
    """Paths or `File` objects. With these too, it may be."""
    replace_turn: int | None
    """The message takes the place of this turn and of all later ones. With no message, that turn's is sent again."""
    if_busy: Literal["wait", "join"]
    """While a turn is running, the message waits for its own, or joins that one."""
    yes_words: Sequence[str] | None
    """In place of the setting."""


class NotifyOptions(TypedDict, total=False):
    user_id: str
    at: datetime | timedelta | None
    """A time, or how long from now. A datetime with no zone is in the user's. Left out: now."""
    request_id: str | None
    """Sending it again stores no second event. `sessions.withdraw` takes it too."""
    timezone: str | None
    deps: Any
    """For a turn that is taken at once."""


class ResumeOptions(TurnOptions, total=False):
    decisions: Sequence[Mapping[str, Any]] | None
    """One for each pending call."""
    answer: Any
    """For a tool that called `interrupt()`. None is an answer too."""


class Agent:
    """A multi-turn agent with tools and storage. One instance serves many users, threads and tasks.

    Args:
        model: `provider/name`, `local`, or a LangChain chat model.
        tools: Exactly the tools to offer. Left out: the built-in ones.
        db: A SQLite file or a `postgresql://` URL.
        system_prompt: Text, or a function of the `ToolContext`.
        deps: Your own objects, for tools. Never stored.
        approval: By tool name: True, False, or a rule on the arguments.
        hooks: Your own checks on messages, requests, calls, results and replies. They run in this order.
        clock: Replaces the time, for tests.
        settings: Any other setting in docs/settings.md.
    """

    def __init__(
        self,
        model: str | BaseChatModel | Model | None = None,
        *,
        tools: Iterable[ToolSource] | None = None,
        db: str | os.PathLike[str] | None = None,
        system_prompt: SystemPrompt | None = None,
        deps: Any = None,
        approval: Mapping[str, Approval] | None = None,
        hooks: Iterable[Hooks] | None = None,
        clock: Callable[[], datetime] | None = None,
        **settings: Any,
    ) -> None:
        given = settings | {"model": model, "db": db, "system_prompt": system_prompt}
        self.setup = Setup(given, tools, approval or {}, deps, clock, hooks or ())
        self.sessions = Sessions(
            self.setup.store, lambda: self.tools, self.setup.hooks_for if self.setup.hooks else None
        )
        self.profiles = self.setup.store.profiles
        self.keys = Keys(self.setup.store.db, self.setup.store.now)
        self.settings = self.setup.settings
        self.arguments: Mapping[str, Any] = given | {"deps": deps}
        """The model, prompt, `deps` and settings as they were passed. `settings` holds no objects."""
        self.setup.checkpointer.on_update = partial(record_update, self.setup)
        self.setup.checkpointer.on_branch = partial(follow_checkpoint, self.setup)
        compiled = _compile(self.setup)
        # Invoked directly, the graph resumes from its checkpoints, so each must be saved before a tool runs.
        # LangGraph has no public way to give a graph a default durability.
        self.graph = compiled.with_config(configurable={"__pregel_durability": "sync", OWN_GRAPH_KEY: True})

    @property
    def model_name(self) -> str:
        model = self.setup.models[0]
        return model if isinstance(model, str) else self.model().name

    def model(self, model: object = None) -> Model:
        """The agent's own model, or another under its settings. The agent keeps it, and closes it."""
        return self.setup.model(model or self.setup.models[0])

    def now(self) -> datetime:
        """The time that the model is told, in the agent's time zone."""
        return self.setup.now()

    @property
    def tools(self) -> Mapping[str, Tool]:
        """By name, with those that MCP servers offer at present."""
        return self.setup.toolbox.tools

    def system_prompt(self, session_id: str, *, user_id: str = DEFAULT_USER, deps: Any = None) -> str:
        """The agent's own, as a turn in this session would get it."""
        own = self.setup.system_prompt
        return (
            own(ToolContext(user_id, session_id, self.setup.deps if deps is None else deps)) if callable(own) else own
        )

    def send(self, message: str = "", **options: Unpack[SendOptions]) -> Turn:
        """Take one turn. A pending approval in the session is declined, unless the message is one of `yes_words`."""
        job, work = self._sending(message, options)
        return work(job)

    def resume(self, session_id: str, **options: Unpack[ResumeOptions]) -> Turn:
        """Go on with the session's last turn: after an approval, an error or a crash."""
        job, work = self._resuming(session_id, options)
        return work(job)

    async def asend(self, message: str = "", **options: Unpack[SendOptions]) -> Turn:
        return await turns.awaited(*self._sending(message, options))

    async def aresume(self, session_id: str, **options: Unpack[ResumeOptions]) -> Turn:
        return await turns.awaited(*self._resuming(session_id, options))

    def notify(self, session_id: str, text: str, **options: Unpack[NotifyOptions]) -> Turn | None:
        """Open a turn with an event. None if it is stored for `run_due`: it has a time, or the session is not free."""
        job, work = self._notifying(session_id, text, options)
        return work(job)

    def run_due(self, *, deps: Callable[[str], Any] | None = None, session_id: str | None = None) -> list[Turn]:
        """Take the turns that are due in that session or in any, one after another. `deps` gives a user's, by id."""
        return [turn for job in due_jobs(self.setup, self.graph, deps, session_id) if (turn := job.take_due())]

    async def anotify(self, session_id: str, text: str, **options: Unpack[NotifyOptions]) -> Turn | None:
        return await turns.awaited(*self._notifying(session_id, text, options))

    async def arun_due(self, *, deps: Callable[[str], Any] | None = None, session_id: str | None = None) -> list[Turn]:
        return await take_all(due_jobs(self.setup, self.graph, deps, session_id))

    def stream(self, message: str = "", **options: Unpack[SendOptions]) -> Generator[Event | Turn, None, None]:
        """`send` as events, with the `Turn` last. Closing the generator early cancels the turn."""
        return turns.stream(*self._sending(message, options))

    def astream(self, message: str = "", **options: Unpack[SendOptions]) -> AsyncGenerator[Event | Turn, None]:
        return turns.astream(*self._sending(message, options))

    def stream_resume(self, session_id: str, **options: Unpack[ResumeOptions]) -> Generator[Event | Turn, None, None]:
        return turns.stream(*self._resuming(session_id, options))

    def astream_resume(self, session_id: str, **options: Unpack[ResumeOptions]) -> AsyncGenerator[Event | Turn, None]:
        return turns.astream(*self._resuming(session_id, options))

    async def aask_model(
        self, messages: Sequence[PlainMessage], *, user_id: str = DEFAULT_USER, deps: Any = None
    ) -> Turn:
        """One request to the model alone, with no session, prompt or tools. Hooks apply, and usage is counted."""
        return await plain_reply(self.setup, messages, user_id, deps)

    def as_tool(self, *, name: str, description: str) -> Tool:
        """This agent as a tool of another. Each call takes a `message`, and is one turn in a session of its own."""
        return tool(sub_agent(lambda: self.tools, self.setup, _sub_agent_job), name=name, description=description)

    def recall(self, query: str, *, user_id: str = DEFAULT_USER, k: int = 10) -> list[Hit]:
        """Search all of a user's messages and tool results. Best first."""
        return self.setup.recall.search(query, user_id, k)

    def find_sessions(self, query: str, *, user_id: str = DEFAULT_USER) -> Iterator[Found]:
        """The user's sessions that hold these words or parts of words, or whose id begins so. Best first."""
        return find_sessions(self.setup.store, user_id, query, self.recall(query, user_id=user_id, k=_RANKED_HITS))

    def warm_up(self, model: str | None = None, on_stage: Callable[[str], None] | None = None) -> None:
        """Load a small model and have it read the tools, so the first turn need not. `on_stage` gets the progress."""
        warm_up(self.model(model), self.settings, self.setup.toolbox.current(), self.setup.now(), on_stage)

    def close(self) -> None:
        self.setup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _sending(self, message: str, options: SendOptions) -> tuple[Job, turns.Work]:
        _refuse_unknown(options, SendOptions.__optional_keys__)
        session_id, request_id = options.get("session_id"), options.get("request_id")
        if session_id is None:
            session_id = new_session_id(options.get("user_id", DEFAULT_USER), request_id)
        attached = options.get("images"), options.get("files")
        job = self._job(session_id, options)
        job.replace_turn = options.get("replace_turn")
        if (if_busy := options.get("if_busy", "wait")) not in ("wait", "join"):
            raise InvalidInput(f'if_busy is {if_busy!r}. Give "wait" or "join".')
        words = self.settings.yes_words if (given := options.get("yes_words")) is None else given
        if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
            raise InvalidInput('yes_words is not a list of texts. Write yes_words=["yes"].')
        job.joins, job.yes_words = if_busy == "join", words
        return job, lambda job: job.send(message, request_id, *attached)

    def _resuming(self, session_id: str, options: ResumeOptions) -> tuple[Job, turns.Work]:
        _refuse_unknown(options, ResumeOptions.__optional_keys__)
        answer = [options["answer"]] if "answer" in options else []
        return self._job(session_id, options), lambda job: job.resume(options.get("decisions"), answer)

    def _notifying(
        self, session_id: str, text: str, options: NotifyOptions
    ) -> tuple[InboxJob, Callable[[InboxJob], Turn | None]]:
        _refuse_unknown(options, NotifyOptions.__optional_keys__)
        job = self._job(session_id, options)
        return job, lambda job: job.notify(text, options.get("at"), options.get("request_id"))

    def _job(self, session_id: str, options: Mapping[str, Any]) -> InboxJob:
        zone = options.get("timezone")
        context = Context(
            options.get("user_id", DEFAULT_USER),
            options.get("model") or "",
            options.get("system_prompt") or "",
            options.get("deps"),
            checked_rounds(options.get("max_rounds")),
            "" if zone is None else checked_zone(zone).key,
        )
        caller = Caller(output=options.get("output"))
        return InboxJob(self.setup, self.graph, session_id, context, caller, options.get("callbacks"))


def _compile(setup: Setup) -> Pregel[Any, Any, Any, Any]:
    return build_graph(setup).compile(setup.checkpointer, name="agent")


def _sub_agent_job(setup: Setup, session_id: str, context: Context, caller: Caller, callbacks: Callbacks) -> Job:
    """`setup` has the parent's storage, so the graph is compiled anew."""
    return Job(setup, _compile(setup), session_id, context, caller, callbacks)


def _refuse_unknown(options: Mapping[str, object], known: frozenset[str]) -> None:
    if unknown := options.keys() - known:
        raise InvalidInput(f'There is no option "{min(unknown)}". The options are: {", ".join(sorted(known))}.')
