"""`Run`: what one step can read. A step changes the state only by the update that it returns."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, cast

from langchain_core.messages import AnyMessage
from langgraph.graph import add_messages
from langgraph.runtime import Runtime

from turnkeeper.caller import CALLER_KEY, Caller, Draft
from turnkeeper.calls.context import Services, ToolContext
from turnkeeper.calls.file_tools import file_tools
from turnkeeper.calls.hooks import STOP_KEY, HookRunner
from turnkeeper.calls.planning import missing_tool
from turnkeeper.calls.selection import LOADER, loader, select_tools
from turnkeeper.calls.signature import Arguments
from turnkeeper.calls.tool import Rule, Tool, Toolset, apply_rule, verdict
from turnkeeper.common.caches import ENTRY_CHARS, BoundedCache, message_cache
from turnkeeper.common.environment import redact
from turnkeeper.common.identity import LEASE_KEY, context_value, signed_in_user, thread_of, user_of
from turnkeeper.common.text import clip, one_line
from turnkeeper.common.threads import lazy
from turnkeeper.errors import InvalidDecision, ModelError
from turnkeeper.exchange import PromptMessage
from turnkeeper.files.documents import EDIT_TOOL
from turnkeeper.files.tool_files import ToolFiles
from turnkeeper.memory.rendering import Renderer
from turnkeeper.memory.tokens import count_tokens, tool_tokens
from turnkeeper.models.base import Model, Traits, is_guided, reply_room
from turnkeeper.nodes.shared.state import Context, State, TurnProgress, Update, progress_of
from turnkeeper.setup import Setup
from turnkeeper.storage.entries import Data, Entry, bursts_as_one, drop_empty, user_zone
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.ledger import Ledger
from turnkeeper.storage.messages import to_entry, to_message
from turnkeeper.storage.origins import loaded_through

CACHE_KEY = "__turnkeeper_cache"
_ENTRIES: BoundedCache[tuple[AnyMessage, Entry]] = message_cache()
_RENDERED: BoundedCache[tuple[Entry, object, PromptMessage]] = message_cache()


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
        key = self._journal.session.n, entry.key, self.model
        known = _RENDERED.find(key)
        # Another process may have edited the entry, or edited or deleted what it recalls, so both are compared.
        records = self.records(entry) if "recalled" in entry.data else ()
        if known is None or known[:2] != (entry, records):
            message = super().__call__(entry)
            size = ENTRY_CHARS + len(message.content) + len(str(entry.data))
            known = _RENDERED.put(key, (entry, records, message), size)
        return known[2]


@dataclass
class StepCache:
    is_leased: bool = False
    """Then no caller has the state's messages to change, so those that the last turn left need not be read again."""
    journal: Journal | None = None
    _entries: dict[int, tuple[AnyMessage, Entry]] = field(default_factory=dict)
    """By the message's `id()`. Each holds its message, so that no other can get that id."""
    _renderers: dict[str, Renderer] = field(default_factory=dict)

    def entries(self, messages: Sequence[AnyMessage]) -> list[Entry]:
        return [(self._entries.get(id(message)) or self._read(message))[1] for message in messages]

    def _read(self, message: AnyMessage) -> tuple[AnyMessage, Entry]:
        if not (known := self.is_leased and _ENTRIES.find(id(message))):
            known = message, to_entry(message)
            if self.is_leased:
                _ENTRIES.put(id(message), known, ENTRY_CHARS + len(known[1].text) + len(str(known[1].data)))
        self._entries[id(message)] = known
        return known

    def renderer(self, journal: Journal, model: str, window: Sequence[Entry]) -> Renderer:
        if model not in self._renderers:
            recalled = (each for entry in window for each in entry.data.get("recalled", ()))
            journal.read_quoted([key for session_id, key, *_ in recalled if session_id is None])
            self._renderers[model] = _ReusingRenderer(journal, model)
        return self._renderers[model]


_NO_HOOKS = HookRunner()
_FEW_TOOLS = 5
_SHORTEST_CUT = 200
_LEAST_CONTEXT_TO_EDIT = 4000
_CONTEXT_IF_UNKNOWN = 32_768


class Run:
    def __init__(
        self, setup: Setup, state: State, configurable: Mapping[str, Any], runtime: Runtime[Any], node: str = ""
    ) -> None:
        self.setup = setup
        self.settings = setup.settings
        self.state = state
        self.progress = progress_of(state)
        self.node = node
        self.session_id = thread_of(configurable)
        self.user_id = user_of(runtime, configurable)
        self.signed_in = signed_in_user(runtime) is not None
        self.caller: Caller = configurable.get(CALLER_KEY) or Caller()
        self.token: str | None = configurable.get(LEASE_KEY)
        self.cache: StepCache = configurable.get(CACHE_KEY) or StepCache()
        self.stop: str = configurable.get(STOP_KEY, "")
        """The reply of a `Stop` that the run's input met."""
        self._configurable = configurable
        self._runtime = runtime

    @lazy
    def journal(self) -> Journal:
        if self.cache.journal is None:
            self.cache.journal = self.setup.store.journal(self.session_id, self.user_id, self.token)
        return self.cache.journal

    @lazy
    def ledger(self) -> Ledger:
        return Ledger(self.journal)

    @lazy
    def window(self) -> list[Entry]:
        """The messages that the summary does not cover. The open turn is last."""
        return self.cache.entries(self.state["messages"])

    @property
    def turn(self) -> int:
        return self.window[-1].turn

    @lazy
    def open_turn(self) -> list[Entry]:
        turn = self.turn
        return bursts_as_one([entry for entry in self.window if entry.turn == turn])

    def timezone(self, history: Sequence[Entry]) -> str:
        """The user's, as this run was given it or else an earlier message. Empty: the agent's."""
        return self.given("timezone") or user_zone(history)

    @property
    def summary(self) -> str:
        return self.state.get("summary", "")

    @lazy
    def instructions(self) -> str:
        """The system prompt: the developer's own, then what MCP servers say about the offered tools."""
        own = self.option("system_prompt") or self.setup.system_prompt
        text = own(self.tool_context()) if callable(own) else own
        notes = "\n\n".join(filter(None, dict.fromkeys(t.signature.instructions for t in self.offered.tools.values())))
        # At about four characters a token, the notes get an eighth of the prompt.
        notes = notes and clip(notes, self.traits.prompt_tokens // 2)
        return "\n\n".join(filter(None, (text, self.state.get("instructions"), notes)))

    @lazy
    def model(self) -> Model:
        return list(islice(self.models(), self.progress.fallback + 1))[-1]

    def models(self) -> Iterator[Model]:
        """The turn's model, then its fallbacks. Each is loaded only when it is reached."""
        first, *others = self.setup.models
        for spec in (self.option("model") or first, *others):
            model = self.setup.model(spec)
            yield from (model, *model.fallbacks)

    @lazy
    def traits(self) -> Traits:
        """The model's, or a guess while it is down, so that a message can still be stored."""
        try:
            return self.model.traits(self.settings)
        except ModelError:
            context = self.settings.context_tokens or _CONTEXT_IF_UNKNOWN
            return Traits(context, reply_room(self.settings, context))

    @lazy
    def file_tools(self) -> list[Tool]:
        """Those that the conversation has come to need. A sub-agent reads its long results, but edits nothing."""
        is_roomy = bool(self.window) and self.traits.context_tokens >= _LEAST_CONTEXT_TO_EDIT
        return file_tools(self.window, may_edit=is_roomy and self.journal.session.parent is None)

    @lazy
    def toolset(self) -> Toolset:
        """All that may run. Where they are too many to offer at once, one more lets the model ask for the others."""
        own = for_this_user(self, self.setup.toolbox.current().guarded_by(self.setup.guards))
        fits = len(own.specs) <= _FEW_TOOLS or own.fits(self.traits.prompt_tokens)
        added = [tool for tool in self.file_tools if tool.name not in own.decidable]
        if fits and not added:
            return own
        return Toolset.of([*([] if fits else [loader(own.specs)]), *own.tools.values(), *added], own.withheld)

    @lazy
    def offered(self) -> Toolset:
        """Those of `toolset` that a round shows the model. A guided one names its edits in a request of their own."""
        tools, for_files = self.toolset.tools, [tool.name for tool in self.file_tools]
        hidden = EDIT_TOOL if EDIT_TOOL in for_files and is_guided(self.settings, self.traits) else ""
        if LOADER not in tools:
            return Toolset.of(tool for tool in tools.values() if tool.name != hidden) if hidden else self.toolset
        budget, always = self.traits.prompt_tokens // 3, [LOADER, *(name for name in for_files if name != hidden)]
        own = [spec for spec in self.toolset.specs if spec.name not in (LOADER, *for_files)]
        chosen = Toolset.of(tools[name] for name in (*select_tools(own, self.window, budget), *always))
        # The whole budget counts as taken, so that the room for the conversation holds still.
        return replace(chosen, tokens=max(chosen.tokens, budget + tool_tokens(tools[name].spec for name in always)))

    def chars_that_fit(self, text: str, tokens: int | None = None) -> int:
        """How much of a result or a file the model is shown: by default, what takes a third of the prompt."""
        tokens = (self.traits.prompt_tokens - self.offered.tokens) // 3 if tokens is None else tokens
        cap = min(len(text), self.settings.max_result_chars)
        return min(cap, max(cap * tokens // count_tokens(text[:cap]), _SHORTEST_CUT))

    @property
    def with_recalled(self) -> list[Entry]:
        """The window, and then the session's old messages that the open turn recalls."""
        keys = [key for session_id, key, *_ in self._opening.data.get("recalled", ()) if session_id is None]
        return [*self.window, *filter(None, (self.journal.quoted(None, key) for key in keys))]

    @lazy
    def draft(self) -> Draft:
        return Draft(self.caller, self.progress.reply or {})

    @lazy
    def hooks(self) -> HookRunner:
        if not self.setup.hooks:
            return _NO_HOOKS
        caller = self.caller
        return HookRunner(
            self.setup.hooks,
            self.tool_context(),
            caller.loop,
            caller.check,
            caller.stopped_by.append,
            self.settings.environment,
        )

    @property
    def is_subgraph(self) -> bool:
        return "|" in self._configurable.get("checkpoint_ns", "")

    def given(self, name: str) -> Any:
        """A field of the run's `Context`, if the caller gave it."""
        return context_value(self._runtime.context, name)

    @lazy
    def _opening(self) -> Entry:
        said = (entry for entry in reversed(self.window) if entry.kind == "user" and "joined" not in entry.data)
        return next(said, Entry("user", 0))

    @lazy
    def sent_with(self) -> dict[str, Any]:
        """The options that the last turn was sent with. True stands for one that could not be stored."""
        data = self._opening.data
        return drop_empty(data.get("options", {}) | {name: data.get(name) for name in ("deps", "max_rounds")})

    def option(self, name: str) -> Any:
        """As this run's caller gave it, or else as the turn was sent with it. A loaded file gives none."""
        kept = self.sent_with.get(name, True)
        if self.given(name) or kept is True:
            return self.given(name)
        if self._opening.seq <= loaded_through(self.journal.db, self.journal.session.n):
            return None
        return (stored := self.journal.find(kept)) and stored.text if name == "system_prompt" else kept

    def of_sub_agent(self, names: Sequence[str], session_id: str) -> "Run":
        """For deciding on a call in the session of a sub-agent, to which these tools lead."""
        setup = self.setup
        for name in names:
            tool = setup.toolbox.current().guarded_by(setup.guards).tools.get(name)
            if tool is None or tool.sub_agent is None:
                raise InvalidDecision(missing_tool(name))
            setup = setup.hosting(tool.sub_agent)
        runtime = Runtime(context=Context(self.user_id, deps=self.tool_context().deps))
        return Run(setup, {"messages": []}, {"thread_id": session_id, CALLER_KEY: self.caller}, runtime)

    def tool_context(self, idempotency_key: str = "") -> ToolContext:
        """With a key, it is for a call, which may write files."""
        recall = partial(self.setup.recall.search, user_id=self.user_id)
        services = Services(self.settings, self.setup.store.profiles, lambda q, k: recall(q, k=k), self.chars_that_fit)
        deps = self.setup.deps if (own := self.given("deps")) is None else own
        files = ToolFiles(lambda: self.journal.files, lambda: self.with_recalled, writable=bool(idempotency_key))
        return ToolContext(
            self.user_id, self.session_id, deps, idempotency_key, services, files, _emit=self.caller.report
        )

    def note(self, text: str, **details: Any) -> None:
        """Put a remark in the trace, under the latest turn if there is one."""
        if turn := (self.window and self.turn) or self.setup.store.catalog.open(self.session_id, self.user_id).turns:
            self.journal.record(Entry("note", turn, text, cast(Data, {"node": self.node, **details})))

    def update(self, messages: Sequence[Entry] = (), **progress: Any) -> Update:
        """The update that adds these recorded messages, and changes these fields of the turn's progress."""
        update: Update = {"progress": drop_empty(vars(TurnProgress(**vars(self.progress) | progress)))}
        if messages:
            ids = [*(message.id for message in self.state["messages"]), *(entry.key for entry in messages)]
            update["messages"] = [to_message(entry, self.session_id) for entry in messages]
            update["recorded"] = list(dict.fromkeys(ids))
        return update

    def after(self, update: Update, node: str = "") -> "Run":
        """This step, or the named one, as it would be with `update` applied."""
        messages = add_messages(cast(Any, self.state["messages"]), update.get("messages", []))
        state = cast(State, {**self.state, **update, "messages": messages})
        return Run(self.setup, state, self._configurable, self._runtime, node or self.node)


log = logging.getLogger("turnkeeper")


def for_this_user(run: Run, toolset: Toolset) -> Toolset:
    withheld = {name: tool for name, tool in toolset.tools.items() if not _is_offered(run, tool)}
    if not withheld:
        return toolset
    return Toolset.of((tool for name, tool in toolset.tools.items() if name not in withheld), withheld)


def needs_approval(run: Run, tool: Tool, args: Arguments) -> bool:
    def asks(rule: Rule) -> bool:
        failure = f"The approval rule of {tool.name} failed, so the call waits for a decision"
        said = _ask(run, lambda: apply_rule(rule, tool.signature.parse(args), tool.spec, run.tool_context()), failure)
        return said is not False

    return any(not callable(approval) or asks(approval) for approval in tool.approvals)


def _is_offered(run: Run, tool: Tool) -> bool:
    if (condition := tool.policy.get("when")) is None:
        return True
    failure = f"when= of {tool.name} failed, so the tool is not offered"
    return bool(_ask(run, lambda: condition(run.tool_context()), failure))


def _ask(run: Run, question: Callable[[], object], failure: str) -> bool | None:
    try:
        return verdict(question(), run.caller.loop, run.settings.tool_timeout)
    except (Exception, SystemExit) as error:
        cause = one_line(redact(f"{type(error).__name__}: {error}", run.settings.environment), 300)
        _warn(run, f"{failure} ({cause}).")
        return None


def _warn(run: Run, text: str) -> None:
    """In the log and the trace, once a turn. Before the turn is recorded it is left to a later step."""
    if not (turn := run.window and run.turn):
        return
    if not any(entry.kind == "note" and entry.text == text for entry in run.journal.turns(turn, turn)):
        log.warning("%s", text)
        run.journal.record(Entry("note", turn, text, {"node": run.node}))
