"""Hold back the parts of a streamed reply that may turn out to be reasoning or a call."""

import re
from collections.abc import Sequence
from functools import lru_cache

from turnkeeper.exchange import ToolSpec
from turnkeeper.repair import template_marks
from turnkeeper.repair.arguments import ARGUMENT_KEYS, LABEL_KEYS, NAME_KEYS
from turnkeeper.repair.dialects import ACTION, HEAD_TOKENS, HOLDER_KEYS
from turnkeeper.repair.reading import encodable
from turnkeeper.repair.scan import mid_sentence, read_block
from turnkeeper.repair.schema import schema_of

# Openings are compared without these, so that one entry covers every spacing, quoting and separator.
_IGNORED = frozenset(" \t\r\n\"'“”_▁-")
_START = re.compile(r"[<\[\]{`~◁*]|(?<![A-Za-z0-9_])[A-Za-z_]")
_FENCE = re.compile(r"(?:```|~~~)[ \t]*\w*")
_WORD = re.compile(r"\[?[A-Za-z_][A-Za-z0-9_.:/-]{0,128}")
_VENDOR = re.compile(rf"(</?){template_marks.VENDOR}")
_UNFINISHED_TAG = re.compile(r"</?[A-Za-z][A-Za-z0-9_]{0,40}\Z")
_UNFINISHED_ACTION = re.compile(rf"{ACTION} *+\S{{0,130}}+\s*+[*\w ]{{0,20}}+\Z")
_LOOKAHEAD = 1000
_CONTEXT = 40
_NEED_MORE, _PROSE, _CALL, _MAYBE_CALL, _THINK, _NOISE = "more", "prose", "call", "maybe call", "think", "noise"


class StreamFilter:
    """What it lets out is the start of `Reading.text`, unless a lone `</think>` later recasts it."""

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._tools = tools
        parameters = frozenset(key for tool in tools for key in schema_of(tool.parameters).properties())
        self._openings, self._prefixes = _openings(tuple(tool.name for tool in tools), parameters)
        self._buffer: list[str] = []
        self._size = 0
        self._retry_at = 0
        self._before = ""
        """The last few characters that were passed."""
        self._space: list[str] = []
        self._closer = ""
        self._in_code = self._started = self._silent = False

    def feed(self, chunk: str) -> str:
        """The text that is now safe to show."""
        if self._silent:
            return ""
        self._buffer.append(chunk)
        self._size += len(chunk)
        if self._size < self._retry_at:
            return ""
        text = self._before + "".join(self._buffer)
        out: list[str] = []
        at = self._advance(text, len(self._before), out)
        self._before, self._buffer, self._size = text[max(at - _CONTEXT, 0) : at], [text[at:]], len(text) - at
        # Looking again only after growth by a share keeps the time linear while much text is held back.
        self._retry_at = self._size + self._size // 8 if self._size > _CONTEXT else 0
        return self._trimmed("".join(out))

    def _advance(self, text: str, at: int, out: list[str]) -> int:
        while at < len(text):
            if self._closer:
                found = re.compile(re.escape(self._closer), re.I).search(text, at)
                if not found:
                    return max(at, len(text) - len(self._closer))
                at, self._closer = found.end(), ""
                continue
            start = _START.search(text, at)
            out.append(text[at : start.start() if start else len(text)])
            if not start:
                return len(text)
            at = start.start()
            verdict, end = self._classify(text, at)
            if verdict in (_NEED_MORE, _CALL):
                self._silent = verdict == _CALL
                return at
            if verdict == _PROSE:
                out.append(text[at:end])
            at = end
        return at

    def _classify(self, text: str, at: int) -> tuple[str, int]:
        kind, end = self._read_opening(text, at)
        if kind == _PROSE and (tag := _VENDOR.match(text, at)):
            kind, end = self._vendor_tag(text, tag)
        if kind == _PROSE and (word := _WORD.match(text, at)):
            kind, end = self._word(text, word)
        if kind in (_CALL, _THINK, _NOISE) and text[at - 2 : at] == " `" and not self._in_code:
            if end == len(text):
                return _NEED_MORE, at
            if text[end] == "`":
                return _PROSE, end
        if kind in (_THINK, _NOISE):
            # A tag in code or inside a sentence may be a mention, which only the whole reply settles.
            in_sentence = mid_sentence(text, at) and not text.endswith(template_marks.NOISE, 0, at)
            if self._in_code or in_sentence or text[at:end] not in (*template_marks.REASONING, *template_marks.NOISE):
                return _CALL, end
            self._closer = template_marks.REASONING.get(text[at:end], "")
        if kind == _MAYBE_CALL:
            return self._read_to_end(text, at)
        if kind == _PROSE and text.startswith("```", at):
            self._in_code = not self._in_code
            return _PROSE, at + 3
        return kind, end

    def _vendor_tag(self, text: str, tag: re.Match[str]) -> tuple[str, int]:
        if _UNFINISHED_TAG.match(text, tag.start()):
            return _NEED_MORE, tag.start()
        kind, end = self._read_opening(text, tag.end(), tag[1])
        return (kind, end) if kind in (_CALL, _NEED_MORE) else (_PROSE, tag.start() + 1)

    def _read_opening(self, text: str, at: int, key: str = "") -> tuple[str, int]:
        for index in range(at, min(len(text), at + _LOOKAHEAD)):
            char = text[index]
            if char in _IGNORED or (char in "|｜" and key.endswith("|")):
                continue
            key += "|" if char == "｜" else char.lower()
            if key in self._openings:
                return self._openings[key], index + 1
            if key not in self._prefixes:
                return _PROSE, at + 1
        return _NEED_MORE if len(text) < at + _LOOKAHEAD else _CALL, at

    def _word(self, text: str, word: re.Match[str]) -> tuple[str, int]:
        """A name that stands where a call can start is in doubt until the character after it."""
        start, end = word.span()
        if mid_sentence(text, start) and not text[max(start - 4, 0) : start].rstrip().endswith((":", "：")):
            return _PROSE, start + 1
        if end == len(text):
            return _NEED_MORE, end
        if text[end] in "({[<":
            return _MAYBE_CALL, end
        return _PROSE, start + 1 if text[start] == "[" else end

    def _read_to_end(self, text: str, at: int) -> tuple[str, int]:
        """Read what looks like a call to its end, and pass it if it is data or code."""
        fence = _FENCE.match(text, at)
        block = read_block(text, fence.end() if fence else at, self._tools)
        if block.marked or (block.calls and block.end < len(text)):
            return _CALL, at
        if block.calls or not text[block.end : block.end + _LOOKAHEAD].strip(" \t\r\n`"):
            return _NEED_MORE, at
        if _UNFINISHED_ACTION.match(text, at):
            return _NEED_MORE, at
        rest = text[block.end : block.end + _CONTEXT].lstrip()
        if rest.startswith(("<", "[")) or (block.end == block.start and len(text) < at + _CONTEXT):
            kind = self._read_opening(text, text.index(rest[0], block.end))[0] if rest else _NEED_MORE
            if kind != _PROSE or block.end == block.start:
                return _CALL if kind == _CALL else _NEED_MORE, at
        read = text[at : block.end]
        line_is_open = len(text) < block.end + _LOOKAHEAD and "\n" not in text[block.end :]
        if "(" in read and "=" in read and line_is_open and not mid_sentence(text, at):
            return _NEED_MORE, at
        if "<" in read:
            return _CALL, at
        self._in_code ^= bool(fence)
        return _PROSE, max(block.end, at + 1)

    def _trimmed(self, text: str) -> str:
        """Space at either end is not part of the answer, so it waits for the text after it."""
        if not self._started:
            text = text.removeprefix("\ufeff").lstrip()
        body = text.rstrip()
        if not body:
            self._space.append(text)
            return ""
        shown = "".join(self._space) + body
        self._started, self._space = True, [text[len(body) :]]
        return encodable(shown)


def _squash(opening: str) -> str:
    return "".join(char for char in opening.lower().replace("｜", "|") if char not in _IGNORED)


@lru_cache(maxsize=32)
def _openings(names: tuple[str, ...], parameters: frozenset[str]) -> tuple[dict[str, str], frozenset[str]]:
    """What each opening means, and every beginning of one."""
    calls = [
        *template_marks.CALL_OPENERS,
        *template_marks.CALL_CLOSERS,
        *template_marks.REASONING_CLOSERS,
        *template_marks.RESULTS,
    ]
    calls += [token for token in HEAD_TOKENS if token != "<|channel|>"]
    calls += [f"<|channel|>{channel} to=" for channel in ("commentary", "analysis")]
    calls += ["[ARGS]", "<arg_key>", "<｜tool▁sep｜>", "<parameter=", "<|message|>"]
    calls += [f"{name}{after}" for name in names for after in ("[ARGS]", "[CALL_ID]", "<")]
    calls += ["</｜DSML｜", *(f"call:{name}" for name in names)]
    # After feedback, arguments alone are a call.
    keys = (*NAME_KEYS, *ARGUMENT_KEYS, *LABEL_KEYS, *HOLDER_KEYS, "role", *names, *parameters)
    maybe_calls = [f"{bracket}{{{key}:" for bracket in ("", "[") for key in keys]
    steps = [f"Action{number}" for number in ("", *range(1, 10))]
    maybe_calls += [opening for step in steps for opening in (f"{step}:", f"{step}：", f"**{step}:", f"**{step}**")]
    spaces = ("", "functions.", "default_api.", "tools.")
    maybe_calls += [f"{a}{b}{name}(" for a in ("", "[", "print(") for b in spaces for name in names]
    maybe_calls += [f"{name}{{" for name in names]
    languages = (*template_marks.DATA_FENCES, *template_marks.CODE_FENCES)
    fences = [f"{bar}{language}" for bar in ("```", "~~~") for language in languages]
    calls += [f"{fence}{opener}" for fence in fences for opener in ("<tool_call>", "<function=", "[TOOL_CALLS]")]
    calls += [f"{bar}{language}" for bar in ("```", "~~~") for language in ("tool", "function_call")]
    maybe_calls += [
        f"{fence}{opening}" for fence in ("```", "```json", "~~~json", "```python", "```py") for opening in maybe_calls
    ]
    groups = (
        (maybe_calls, _MAYBE_CALL),
        (calls, _CALL),
        (template_marks.NOISE, _NOISE),
        (template_marks.REASONING, _THINK),
    )
    openings = {_squash(opening): kind for group, kind in groups for opening in group}
    return openings, frozenset(opening[:length] for opening in openings for length in range(len(opening)))
