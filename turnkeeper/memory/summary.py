"""When old turns are folded into the summary, the request that folds them, and the check on its reply."""

import re
from collections.abc import Sequence

from turnkeeper.common.text import to_json
from turnkeeper.common.words import is_unspaced, keywords
from turnkeeper.exchange import PromptMessage
from turnkeeper.memory.prompt import shrink, system_message
from turnkeeper.memory.tokens import message_tokens
from turnkeeper.settings import Settings
from turnkeeper.storage.entries import Entry

_ASK = (
    "Stop here and write a summary of the conversation so far, including any earlier summary. Keep names, "
    "numbers, preferences, decisions, results and open questions. Write absolute dates, worked out from the "
    'timestamps, never "today" or "tomorrow". Use the user\'s language and at most {words} words. '
    "Call no tool, and reply with the summary alone, inside <summary></summary> tags."
)
_AFTER_FOLDING = 0.5
_LONGEST_SUMMARY = 600
_TAGGED = re.compile(r"<summary>(.*?)(?:</summary>|\Z)", re.DOTALL | re.IGNORECASE)
_KEPT_SHARE = 0.2
"""The least share of the earlier summary's words that the next one repeats."""
_QUOTED_SHARE = 0.25
"""The least share of a first summary's words that come from the conversation."""
_SHORTEST_WORD = 4
"""In most languages, shorter words are particles that any two texts share."""
_COMPARED_CHARS = 4000


def turns_due(
    turns: Sequence[Sequence[PromptMessage]], settings: Settings, budget: int, rate: float | None = None
) -> int:
    """How many of the oldest turns to fold now. `budget` is what the prompt has for the window.

    Folding changes the prompt's prefix, so it waits for a batch and then frees room for the next one.
    """
    sizes = [message_tokens(turn, rate) for turn in turns]
    budget -= sum(sizes) // len(sizes)  # The next turn needs room too.
    if len(turns) < settings.keep_turns + settings.fold_turns and sum(sizes) <= budget:
        return 0
    keep = min(len(turns), settings.keep_turns)
    if sum(sizes[-keep:]) > budget:
        while keep > 1 and sum(sizes[-keep:]) > budget * _AFTER_FOLDING:
            keep -= 1
    return len(turns) - keep


def summary_tokens(budget: int) -> int:
    return min(_LONGEST_SUMMARY, budget // 5)


def folding_prompt(
    instructions: str, summary: str, turns: Sequence[Sequence[PromptMessage]], budget: int, rate: float | None = None
) -> tuple[list[PromptMessage], int]:
    """The prompt, and how many of the turns it holds.

    It starts as the last request did, so that the server reads nearly all of it from its cache.
    """
    system = system_message(instructions, summary)
    ask = PromptMessage("user", (_ASK.format(words=summary_tokens(budget) // 3),))
    room = budget - message_tokens([*system, ask], rate)
    held, count = shrink(list(turns[0]), room, ("user", "assistant", "tool"), rate), 1
    room -= message_tokens(held, rate)
    while count < len(turns) and (room := room - message_tokens(turns[count], rate)) >= 0:
        held += turns[count]
        count += 1
    return [*system, *held, ask], count


def summary_in(reply: str, earlier: str, folded: Sequence[Entry]) -> str:
    """The summary that a reply holds, or "" if it is something else, such as a refusal or a further answer.

    A model that declines, or carries on the conversation, leaves out the tags that it was asked for. So do some that
    comply, and their reply counts if it repeats the words of what it replaces.
    """
    tagged = _TAGGED.findall(reply)
    text = max(tagged, key=len, default=reply).strip()  # The longest, since a model may also quote the empty tags.
    own, before = _content_words(text), _content_words(earlier)
    # Tags are enough, since a model may summarize in another language, but not for a text that lost most of its length.
    if tagged and len(text.encode()) >= len(earlier.encode()) / 2:
        return text
    if before:
        return text if len(own & before) >= max(_KEPT_SHARE * len(before), min(len(before), 2)) else ""
    said = [(entry.kind, _content_words(entry.text)) for entry in folded]
    by_anyone = {word for _, found in said for word in found}
    # A refusal may repeat one that the model gave in these turns, so the user's words must be there too.
    by_user = {word for kind, found in said if kind == "user" for word in found}
    return text if len(own & by_anyone) >= _QUOTED_SHARE * len(own) and len(own & by_user) >= 2 else ""


def _content_words(text: str) -> set[str]:
    """Longer words, numbers, and pairs of characters in scripts without spaces."""
    return {
        word
        for word in keywords(text[:_COMPARED_CHARS])
        if len(word) >= (2 if is_unspaced(word) or not word.isalpha() else _SHORTEST_WORD)
    }


def as_transcript(prompt: Sequence[PromptMessage], summary: str) -> list[PromptMessage]:
    """The same request as one message, for a model that would carry on the conversation or call a tool."""
    pieces = [f"Earlier summary: {summary}\n\n"] if summary else []
    for message in prompt[:-1]:
        if message.role != "system":
            calls = "".join(f" (calls {call.name} {to_json(call.args)})" for call in message.calls)
            # Recalled text stays out, so that deleting its source leaves no copy.
            own = "".join(piece for piece in message.pieces[-2:] if isinstance(piece, str))
            pieces.append(f"{message.name or message.role}: {own}{calls}{' [image]' * len(message.images)}\n")
    return [
        PromptMessage("system", ("You summarize conversations.",)),
        PromptMessage("user", ("".join(pieces) + "\n", prompt[-1].content)),
    ]
