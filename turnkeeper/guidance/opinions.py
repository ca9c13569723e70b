"""Second opinions: short questions about the user's message, which the model answers with one word under a schema."""

import math
import re
from collections.abc import Sequence
from typing import Any

from turnkeeper.calls.tool import Tool
from turnkeeper.common.threads import lazy
from turnkeeper.guidance import prompts, schemas
from turnkeeper.guidance.guided_request import ask_guided
from turnkeeper.guidance.inputs import Round
from turnkeeper.repair import wrapped_text

_SURE = 0.8
_LIKELY = 0.5
_ANSWER_TOKENS = 32


class Opinions:
    """Each question is asked once, when its answer is first needed."""

    def __init__(self, round_: Round) -> None:
        self._round, suffix = round_, ""
        while {f"clock{suffix}", f"none{suffix}"}.intersection(round_.offered.tools):
            suffix += "_now"
        self._clock, self._none = f"clock{suffix}", f"none{suffix}"

    @property
    def needed_tool(self) -> str:
        """What the model says that the message needs. It may be no tool's name."""
        return self._choice[0]

    @property
    def expected_tool(self) -> Tool | None:
        """That tool, if the model is sure enough of it."""
        tool = self._round.offered.tools.get(self.needed_tool)
        return tool if tool and self._choice[1] >= self._least_chance(tool) else None

    def _least_chance(self, tool: Tool) -> float:
        """Less for a look-up with no value to get wrong, and none for one that the model has no other way to make."""
        if tool.side_effects:
            return _SURE
        if not self._round.traits.takes_tools:
            return 0
        return _SURE if schemas.parameters(tool.spec) else _LIKELY

    @lazy
    def tried_tool(self) -> str:
        """For a call that the server swallowed, so the answer cannot be that none is needed."""
        return self._choose("tool", prompts.WHICH_CALL, list(self._round.offered.tools))[0]

    @property
    def wants_time(self) -> bool:
        """With no tools, there is no call that the time could be copied into."""
        return self.needed_tool == self._clock

    @property
    def declines(self) -> bool:
        return bool(self._round.last_reply) and self._agreement == "no"

    @lazy
    def confirms(self) -> bool:
        """Whether the message says to do what the last reply proposed. "Right, but not yet" only agrees with it."""
        if not self._round.last_reply:
            return False
        question = prompts.is_go_ahead(self._round.open_turn[0].text)
        return self._choose("answer", question, ["go", "wait"])[0] == "go" and self._agreement == "yes"

    @lazy
    def _agreement(self) -> str:
        return self._choose("answer", prompts.AGREES, ["yes", "no", "neither"])[0] or "no"

    @lazy
    def _choice(self) -> tuple[str, float]:
        if not (names := list(self._round.offered.tools)):
            return self._clock, 1
        question = prompts.which_tool(self._clock, self._none, self._round.has_results)
        return self._choose("tool", question, [*names, self._clock, self._none])

    def _choose(self, key: str, question: str, options: Sequence[str]) -> tuple[str, float]:
        """The answer, or "" if it is none of them. Its probability is 1 where the server gives none."""
        schema = schemas.text_schema(key, enum=list(options))
        limits: dict[str, Any] = {"max_tokens": _ANSWER_TOKENS, "stop": ("}",)}
        reply = ask_guided(self._round, "check", question, schema=schema, logprobs=True, copies=True, **limits)
        # A server that does not enforce the schema may let the model call the tool, or answer in a bare word.
        said = reply.calls[0].name if reply.calls else wrapped_text(reply.text, key).strip(' ."\n')
        answer = next((option for option in options if said in (option, option.capitalize())), "")
        written = ""
        for token in reply.tokens:
            if re.search(r':\s*"$', written):
                return answer, math.exp(token.logprob)
            written += token.text
        return answer, 1
