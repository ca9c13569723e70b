"""Deciding which proposed calls the user really asked for."""

import json
from contextlib import suppress
from dataclasses import dataclass, field

from turnkeeper.exchange import ToolCall, ToolSpec
from turnkeeper.guidance import prompts, wording
from turnkeeper.guidance.asking import Asker
from turnkeeper.guidance.carrying import with_table
from turnkeeper.guidance.values import Origin, Sources, is_in

_MOST_QUESTIONS = 3
_TRANSLATION = {"type": "object", "properties": {"english": {"type": "string"}}, "required": ["english"]}


@dataclass
class Verdict:
    calls: list[ToolCall] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """In plain words, the required values that the user has still to give."""
    composed: bool = False
    """A call holds text that the model wrote itself."""


class Vetting:
    """One round's doubts. Each is settled from the conversation where it can be, and else by the model."""

    def __init__(self, asker: Asker) -> None:
        self._asker = asker
        self._conversation = asker.conversation
        self._confirmed: dict[str, bool] = {}
        self._english: str | None = None
        self._heard_again: set[str] = set()

    def hear_again(self) -> None:
        """The model wrote a call when asked for a reply. A tool that only reads may then run despite its "no"."""
        self._heard_again = set(self._confirmed)

    def judge(self, proposed: list[ToolCall]) -> Verdict:
        verdict = Verdict()
        tools = {tool.name: tool for tool in self._asker.tools}
        for call in proposed:
            tool = tools[call.name]
            call = with_table(self._asker, call, tool)
            cause = self._repeat(call, tool, verdict.calls) or self.unasked(tool) or self._weigh(call, tool, verdict)
            if cause:
                self._asker.note(f"Dropped {call.name}: {cause}.", args=call.args)
        return verdict

    def unasked(self, tool: ToolSpec) -> str:
        """Why the message is no request for this tool, where its form shows that."""
        message = self._conversation.message
        if wording.forbids(message, tool):
            return "the user said not to"
        if wording.records(tool) and wording.is_inquiry(message):
            return "the user only asked a question"
        if not wording.acts(tool):
            return ""
        if wording.is_inquiry(message) or (wording.is_remark(message) and not self._is_answer(tool)):
            return "the user asked for nothing to be done"
        return ""

    def _is_answer(self, tool: ToolSpec) -> bool:
        declined = wording.DECLINING.match(self._conversation.message)
        return self._conversation.answers_question_about(tool) and not declined

    def _repeat(self, call: ToolCall, tool: ToolSpec, accepted: list[ToolCall]) -> str:
        conversation, message = self._conversation, self._conversation.message
        if any(_same(call, other, message) for other in (*accepted, *(step.call for step in conversation.steps))):
            return "it was already made in this turn"
        earlier = (step for turn in conversation.earlier for step in turn.steps if step.status == "ok")
        if not any(_same(call, step.call, message) for step in earlier) or wording.AFRESH.search(message):
            return ""
        spelled_out = is_in(call.args, message) and bool(call.args or wording.mentions(message, tool))
        asked_before = any(turn.message == message for turn in conversation.earlier)
        if asked_before or (spelled_out and not wording.LOOKING_BACK.search(message)):
            return ""
        return "its result is already in the conversation"

    def _weigh(self, call: ToolCall, tool: ToolSpec, verdict: Verdict) -> str:
        sources = Sources(self._conversation, tool, call.args)
        origins = {name: sources.origin(name, value) for name, value in call.args.items()}
        for name, origin in origins.items():
            if origin is Origin.TRANSLATED and not self._translates_to(call.args[name], tool):
                origins[name] = Origin.MISSING
        invented = [name for name, origin in origins.items() if origin is Origin.MISSING]
        missing = [name for name in invented if name in tool.parameters.get("required", ())]
        if missing and wording.is_remark(self._conversation.message) and not self._is_answer(tool):
            return "the user asked for nothing"
        if not self._fits(call, tool, max(origins.values(), default=Origin.GIVEN)):
            return "it does not fit the message"
        if missing:
            verdict.missing += [name for name in (_label(m) for m in missing) if name not in verdict.missing]
            return f"nobody gave {', '.join(missing)}"
        if invented:
            self._asker.note(f"Left {', '.join(invented)} out of {call.name}: nobody gave it.", args=call.args)
        kept = {name: sources.plain(value) for name, value in call.args.items() if name not in invented}
        verdict.calls.append(ToolCall(call.id, call.name, kept))
        verdict.composed |= Origin.COMPOSED in origins.values()
        return ""

    def _fits(self, call: ToolCall, tool: ToolSpec, least_sure: Origin) -> bool:
        conversation, message = self._conversation, self._conversation.message
        doubtful = least_sure is Origin.MISSING
        if self._is_answer(tool) and not (doubtful and wording.is_inquiry(message)):
            return True
        named, foreign = wording.mentions(message, tool), bool(wording.NOT_LATIN.search(message))
        shared = wording.stems(" ".join(map(str, call.args.values()))) & wording.stems(message) - wording.FILLER
        if wording.is_remark(message):
            if wording.records(tool):
                return self._confirms(tool, strict=False)
            return (named or (foreign and any(map(str.isdigit, shared)))) and self._confirms(tool, strict=True)
        just_used = any(step.call.name == tool.name for step in conversation.previous.steps)
        if wording.names(message, tool) or (just_used and wording.FOLLOW_UP.search(message)):
            return True
        if doubtful and not wording.acts(tool) and wording.PERSONAL_ERRAND.search(message):
            return True
        if wording.acts(tool):
            anchored = named or shared or foreign or not call.args or wording.POINTING.search(message)
            return bool(anchored) and self._confirms(tool, strict=True)
        strict = wording.records(tool) or ((doubtful or least_sure is Origin.GUESSED) and not foreign)
        harmless = wording.reads(tool) and least_sure is Origin.GIVEN and shared
        if harmless and (tool.name in self._heard_again or _asks_indirectly(message, call)):
            return True
        return wording.suits(message, tool) or self._confirms(tool, strict)

    def _confirms(self, tool: ToolSpec, strict: bool) -> bool:
        if tool.name not in self._confirmed:
            if len(self._confirmed) == _MOST_QUESTIONS:
                return False
            question = prompts.checking(self._conversation.message, tool, strict)
            answer = wording.words(self._asker.about("check", question, max_tokens=2).text.lower())
            self._confirmed[tool.name] = answer[:1] not in (["no"], ["不"], ["否"])
        return self._confirmed[tool.name]

    def _translates_to(self, value: str, tool: ToolSpec) -> bool:
        """True also where the model gives no translation: a doubt is no veto."""
        if wording.NOT_LATIN.search(value):
            return bool(wording.stems(value) & wording.stems(self._conversation.request_for(tool)))
        if not value.istitle():  # A code or a common word need not appear in a translation.
            return True
        if self._english is None:
            question = prompts.translating(self._conversation.request_for(tool))
            reply = self._asker.about("translate", question, schema=_TRANSLATION, max_tokens=80)
            self._english = ""
            with suppress(ValueError, LookupError, TypeError):
                self._english = str(json.loads(reply.text)["english"])
        unusable = not self._english or wording.NOT_LATIN.search(self._english)
        return bool(unusable or wording.stems(value) & wording.stems(self._english))


def _asks_indirectly(message: str, call: ToolCall) -> bool:
    """As in "Has A1042 shipped?" and "Do I need a coat in Oslo?". Asked if the tool fits, a small model says no."""
    ids = [value for name, value in call.args.items() if "id" in wording.name_words(name).split()]
    coded = any(any(map(str.isdigit, str(value))) and is_in(value, message) for value in ids)
    return coded or bool(wording.DECIDING.search(message))


def _same(one: ToolCall, other: ToolCall, message: str) -> bool:
    """Case counts only where the message has both spellings, as in "the frequency of AA and of Aa"."""
    first, second = (json.dumps([call.name, call.args], sort_keys=True, ensure_ascii=False) for call in (one, other))
    if first.casefold() != second.casefold():
        return False
    pairs = zip(wording.words(first), wording.words(second), strict=False)
    spellings = {word for pair in pairs if pair[0] != pair[1] for word in pair}
    return not spellings or not spellings <= set(wording.words(message))


def _label(name: str) -> str:
    return {"to": "recipient", "from": "origin", "when": "time"}.get(name, wording.name_words(name))
