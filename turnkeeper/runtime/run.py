"""`Run`: all that a node needs, for one step."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from turnkeeper.common.identity import LEASE_KEY, RUNTIME_KEY, context_value, user_of
from turnkeeper.common.threads import lazy
from turnkeeper.errors import InvalidInput, ModelError, ModelUnavailable
from turnkeeper.exchange import PromptMessage, RawReply, Request
from turnkeeper.memory.prompt import fit_prompt, system_message, too_long
from turnkeeper.memory.rendering import Renderer
from turnkeeper.memory.requests import pack_request
from turnkeeper.memory.tokens import count_tokens, message_tokens
from turnkeeper.models.base import Model, Traits, reply_room
from turnkeeper.runtime.caller import CALLER_KEY, Caller
from turnkeeper.runtime.model_request import Exchange, ask_model, retrying
from turnkeeper.runtime.setup import Setup
from turnkeeper.runtime.state import Context, State, Update, progress_of
from turnkeeper.storage.entries import Entry, drop_empty
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.ledger import Ledger
from turnkeeper.storage.messages import to_entry
from turnkeeper.tooling.context import Services, ToolContext

_CONTEXT_IF_UNKNOWN = 32_768
_STAMP_TOKENS = 40


class Run:
    def __init__(self, setup: Setup, state: State, configurable: Mapping[str, Any], context: object = None) -> None:
        if not configurable.get("thread_id"):
            raise InvalidInput('The run names no session. Pass {"configurable": {"thread_id": ...}} as its config.')
        self.setup = setup
        self.settings = setup.settings
        self.tools = setup.toolbox.tools
        self.state = state
        self.progress = progress_of(state)
        self.session_id = str(configurable["thread_id"])
        self.caller: Caller = configurable.get(CALLER_KEY) or Caller()
        self.token: str | None = configurable.get(LEASE_KEY)
        self.user_id = context.user_id if isinstance(context, Context) else user_of(configurable)
        self.node = ""
        self._context = context or getattr(configurable.get(RUNTIME_KEY), "context", None)

    # The session

    @lazy
    def journal(self) -> Journal:
        return self.setup.store.journal(self.session_id, self.user_id, self.token)

    @lazy
    def ledger(self) -> Ledger:
        return Ledger(self.journal)

    @lazy
    def window(self) -> list[Entry]:
        """The messages that the summary does not cover. The open turn is last."""
        return [to_entry(message) for message in self.state["messages"]]

    @property
    def turn(self) -> int:
        return self.window[-1].turn

    @property
    def open_turn(self) -> list[Entry]:
        return [entry for entry in self.window if entry.turn == self.turn]

    @property
    def summary(self) -> str:
        return self.state.get("summary", "")

    def advance(self, **changes: Any) -> None:
        """Change the turn's progress. The change is saved with the node's update."""
        self.progress = replace(self.progress, **changes)

    def note(self, text: str, **details: Any) -> None:
        """Put a remark in the trace."""
        self.journal.record(Entry("note", self.turn, text, {"node": self.node, **details}))

    def tool_context(self, idempotency_key: str = "") -> ToolContext:
        deps = context_value(self._context, "deps")
        services = Services(
            self.settings,
            self.setup.store.profiles,
            lambda query, k: self.setup.recall.search(query, self.user_id, k),
        )
        return ToolContext(
            self.user_id,
            self.session_id,
            self.setup.deps if deps is None else deps,
            idempotency_key,
            services,
        )

    # The model

    @property
    def model(self) -> Model:
        chosen = not self.progress.fallback and context_value(self._context, "model")
        return self.setup.model(chosen or self.setup.models[self.progress.fallback])

    def traits(self, model: Model | None = None) -> Traits:
        return retrying(lambda: (model or self.model).traits(self.settings), self.settings, self.caller)

    @property
    def guided(self) -> bool:
        if self.settings.guidance != "auto":
            return self.settings.guidance == "on"
        need = self.traits().guidance
        return need == "always" or (need == "after_fault" and self.progress.faulted)

    def ask(
        self,
        request: Request | Callable[[int], Request],
        purpose: str = "",
        *,
        show: bool = False,
        model: Model | None = None,
    ) -> RawReply:
        """Make a request and record it in the trace under `purpose`. `show` streams the text to the caller.

        Given as a function of the prompt's token budget, it is built again smaller if the server finds it too long.
        """
        model = model or self.model
        build = request if callable(request) else lambda _: request

        def record(exchange: Exchange) -> None:
            known = {entry.text: entry.seq for entry in self.window if entry.kind != "tool"}
            known[self.summary] = self.state.get("summary_seq", 0)
            packed = pack_request(exchange.request, self.journal, self.turn, known)
            data = {"node": self.node, "purpose": purpose, "model": model.name, "request": packed}
            self.journal.append(Entry("model", self.turn, exchange.reply.text, drop_empty(data | exchange.facts())))

        return ask_model(
            model,
            build,
            self.traits(model).prompt_tokens,
            self.settings,
            self.caller,
            self.session_id,
            self.setup.toolbox.specs if show else None,
            lambda exchange: self.journal.write(lambda: record(exchange)),
        )

    def with_fallback(self, step: Callable[["Run"], Update]) -> Update:
        """Take a step, again with the next model for as long as one is unavailable."""
        while True:
            try:
                return step(self)
            except ModelUnavailable as error:
                if self.progress.fallback + 1 >= len(self.setup.models):
                    raise
                failed = self.model.name
                self.advance(fallback=self.progress.fallback + 1)
                self.note(f"Falling back from {failed} to {self.model.name}: {error}")

    # The prompt

    @lazy
    def instructions(self) -> str:
        """The user's own system prompt."""
        own = context_value(self._context, "system_prompt") or self.setup.system_prompt
        text = own(self.tool_context()) if callable(own) else own
        return "\n\n".join(filter(None, (text, self.state.get("instructions"))))

    def renderer(self, model: Model | None = None) -> Renderer:
        return Renderer(self.journal, (model or self.model).name)

    def prompt(self, budget: int, ending: str = "", model: Model | None = None) -> tuple[PromptMessage, ...]:
        """The usual prompt within `budget` tokens. `ending` is a last word to the model, kept out of the history."""
        last = [PromptMessage("user", (ending,))] if ending else []
        room = budget - message_tokens(last)
        return (*fit_prompt(self.instructions, self.summary, self.window, self.renderer(model), room), *last)

    @lazy
    def room(self) -> int:
        """Tokens for the system prompt, the summary and the window. It is known even while the model is down."""
        try:
            budget = self.model.traits(self.settings).prompt_tokens
        except ModelError:
            context = self.settings.context_tokens or _CONTEXT_IF_UNKNOWN
            budget = context - reply_room(self.settings, context)
        return budget - self.setup.toolbox.tokens

    def spare_tokens(self, message: str) -> int:
        """What a prompt with only this message would have left. Below zero, the message cannot fit."""
        return self.room - message_tokens(system_message(self.instructions, "")) - count_tokens(message) - _STAMP_TOKENS

    def check_fits(self, message: str) -> None:
        if (spare := self.spare_tokens(message)) < 0:
            raise too_long(self.room - spare, self.room)
