"""Split a reply's text into reasoning, prose and calls, in one pass from left to right.

One pass means that a tag inside a call's argument, a code span or a result is never seen as a tag.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from turnkeeper.repair import template_marks
from turnkeeper.repair.blocks import Block, read_block
from turnkeeper.repair.dialects import ACTION, HEAD_TOKENS, INVOKE
from turnkeeper.repair.json_calls import Tools
from turnkeeper.repair.names import find_tool
from turnkeeper.repair.quoting import OBSERVATION, calls_made, mentioned, mid_sentence

_SUSPECT = re.compile(r"[<\[{`◁]|~~~|\w\(|Action Input")
_CALL_TOKEN = f"{template_marks.OPENER}|{template_marks.CLOSER}|{template_marks.any_of(HEAD_TOKENS)}"
_MARK = re.compile(
    r"(?=[<\[\]`~◁tcf])(?:(?P<fence>```++|~~~++)|(?P<span>``[^\n]{1,500}?``|`[^`\n]++`)"
    rf"|(?P<think>(?i:{template_marks.any_of(template_marks.REASONING)}))"
    rf"|(?P<unthink>(?i:{template_marks.any_of(template_marks.REASONING_CLOSERS)}))"
    rf"|(?P<result>{template_marks.any_of(template_marks.RESULTS)})"
    rf"|(?P<noise>{template_marks.any_of(template_marks.NOISE)})"
    rf"|(?P<call>(?i:{_CALL_TOKEN})|{INVOKE}))"
    r"|(?P<bare>[\[{]|(?<![A-Za-z])call:(?=[\w.:-]{1,128}+\{)"
    rf"|(?<![A-Za-z0-9_.:/-])(?:{ACTION}|[A-Za-z_](?:(?!\bcall:)[A-Za-z0-9_.:/-]){{0,127}}+"
    r"(?=\(|\s{0,4}+(?:\{|\[ARGS\]|\[CALL_ID\]|<arg_key>|<[｜|]tool[▁_ ](?:sep|call_arg)))))"
)
_LANGUAGE = re.compile(r"[ \t]*+([\w+#-]*+(?![(.]))?")
_FENCE_END = re.compile(r"\s*+(?:```++|~~~++|\Z)")
_TEXT_END = re.compile(r"\s*+\Z")
_PLACEHOLDER = re.compile(r"[^\n]{0,200}?(?:\.\.\.|…)[^\n]{0,100}?</\w++>")
_LINE_END = re.compile(r"[ \t\r]*+(?:\n|\Z)")
_PROSE_FOLLOWS = re.compile(r"[ \t]*+[\u4e00-\u9fff]| [a-z]++[ ,.]")
_REASONING_END = re.compile(rf"^(?:{template_marks.any_of(template_marks.REASONING_CLOSERS)})", re.M)
_CALL_FOLLOWS = re.compile(r"\s*+<")
_CLOSERS = {opener.lower(): closer for opener, closer in (template_marks.REASONING | template_marks.RESULTS).items()}


@dataclass(frozen=True)
class Scan:
    text: str
    """The prose before the first call, or all of it."""
    reasoning: str = ""
    blocks: tuple[Block, ...] = ()
    """The calls that are made. A block with no drafts is markup that could not be read."""
    only_echo: bool = False
    """The text is nothing but a tool's result."""


def scan(text: str, tools: Tools, *, calling: bool = False) -> Scan:
    """`calling` says that the server found calls, so that none in the text is an example."""
    text = text.removeprefix("\ufeff")
    return _Scanner(text, tools).run(calling) if _SUSPECT.search(text) else Scan(text.strip())


class _Scanner:
    def __init__(self, text: str, tools: Tools) -> None:
        self.text, self.tools = text, tools
        self.reasoning: list[str] = []
        self.blocks: list[Block] = []
        self.prose: list[list[str]] = [[]]
        self.kept = 0
        """Text before this has been filed as prose, reasoning or a block."""
        self.think_seen = False
        self.echoed = 0
        self.results: list[int] = []

    def run(self, calling: bool) -> Scan:
        at = 0
        while mark := _MARK.search(self.text, at):
            at = max(getattr(self, f"_{mark.lastgroup}")(mark), mark.start() + 1)
        self._drop(len(self.text), len(self.text))
        prose = ["".join(parts) for parts in self.prose]
        known = [any(find_tool(d.name, self.tools) or d.problem for d in b.drafts) for b in self.blocks]
        made = list(range(len(known))) if calling else calls_made(prose, self.blocks, known)
        if made:
            # What follows a result that the model made up rests on that result.
            invented = next((at for at in self.results if at > self.blocks[made[0]].start), len(self.text))
            made = [index for index in made if self.blocks[index].start < invented]
        shown = self.blocks[: made[0]] if made else self.blocks
        text = "".join(before + self.text[b.start : b.end] for before, b in zip(prose, shown, strict=False))
        text = (text + prose[len(shown)]).strip()
        blocks = [self.blocks[index] for index in made]
        if any(block.marked and block.drafts for block in blocks):
            blocks = [block for block in blocks if block.marked]
        reasoning = "\n\n".join(part.strip() for part in self.reasoning if part.strip())
        return Scan(text, reasoning, tuple(blocks), 0 < len("".join(text.split())) <= self.echoed)

    def _drop(self, start: int, end: int) -> int:
        self.prose[-1].append(self.text[self.kept : start])
        self.kept = end
        return end

    def _keep(self, block: Block) -> int:
        self._drop(block.start, block.end)
        self.blocks.append(block)
        if OBSERVATION.match(self.text, block.end):
            self.results.append(block.end)
        self.prose.append([])
        return block.end

    def _closer(self, mark: re.Match[str]) -> tuple[int, int]:
        closer = _CLOSERS.get(mark[0].lower(), "<｜tool▁outputs▁end｜>")
        found = _tag(closer).search(self.text, mark.end())
        return found.span() if found else (len(self.text), len(self.text))

    def _span(self, mark: re.Match[str]) -> int:
        return mark.end()

    def _noise(self, mark: re.Match[str]) -> int:
        named = mentioned(self.text, *mark.span()) and mark.start() != self.kept
        return mark.end() if named else self._drop(*mark.span())

    def _think(self, mark: re.Match[str]) -> int:
        self.think_seen = True
        if mentioned(self.text, *mark.span()):
            return mark.end()
        start, end = self._closer(mark)
        self.reasoning.append(self.text[mark.end() : start])
        return self._drop(mark.start(), end)

    def _unthink(self, mark: re.Match[str]) -> int:
        """A closing tag alone: the chat template opened the reasoning, so all before it is reasoning."""
        alone = _LINE_END.match(self.text, mark.end()) or _CALL_FOLLOWS.match(self.text, mark.end())
        if mentioned(self.text, *mark.span()) or (self.think_seen and not self.reasoning and not alone):
            return mark.end()
        self._drop(*mark.span())
        if self.reasoning and not self.blocks and (not alone or _TEXT_END.match(self.text, mark.end())):
            return mark.end()
        spans = [self.text[block.start : block.end] for block in self.blocks]
        self.reasoning.append("".join("".join(p) + s for p, s in zip(self.prose, [*spans, ""], strict=True)))
        self.blocks, self.prose, self.results, self.echoed = [], [[]], [], 0
        return mark.end()

    def _result(self, mark: re.Match[str]) -> int:
        if mentioned(self.text, *mark.span()) and _PROSE_FOLLOWS.match(self.text, mark.end()):
            return mark.end()
        end = self._closer(mark)[1]
        self.results.append(mark.start())
        self.echoed += len("".join(self.text[mark.start() : end].split()))
        return end

    def _call(self, mark: re.Match[str]) -> int:
        block = read_block(self.text, mark.start(), self.tools)
        in_sentence = mid_sentence(self.text, mark.start())
        if block.drafts:
            return block.end if in_sentence and self._is_figure(mark, block) else self._keep(block)
        if block.empty and not mentioned(self.text, block.start, block.end):
            return self._drop(block.start, block.end)
        end = max(block.end, mark.end())
        dangling = _TEXT_END.match(self.text, end) and not self.text.startswith(" </", mark.start() - 1)
        if (in_sentence or mentioned(self.text, *mark.span())) and not dangling:
            return end
        if not block.marked and not mark[0].startswith("<"):
            return end
        if _PROSE_FOLLOWS.match(self.text, end):
            return end
        if self.blocks and "/" in mark[0]:
            return self._drop(mark.start(), end)
        return self._keep(Block(mark.start(), end, marked=True))

    def _is_figure(self, mark: re.Match[str], block: Block) -> bool:
        """Whether only a placeholder or a word follows the tag, as in `<tool_call> tag(s)`."""
        first = block.drafts[0]
        if first.problem and _PLACEHOLDER.match(self.text, mark.end()):
            return True
        spaced = self.text.startswith(" ", mark.end())
        return spaced and block.dialect != "json" and not find_tool(first.name, self.tools)

    def _bare(self, mark: re.Match[str]) -> int:
        start = mark.start()
        block = read_block(self.text, start, self.tools)
        before = self.text[max(start - 4, 0) : start].rstrip(" ")
        introduced = before.endswith((":", "：")) and not before.endswith(('":', "':"))
        ends_reply = block.dialect in ("json", "gemma") and _TEXT_END.match(self.text, block.end)
        if block.drafts and (block.marked or introduced or ends_reply or not mid_sentence(self.text, start)):
            return self._keep(block)
        if block.marked and not block.drafts:
            return mark.end()
        # A quote left open in prose must not hide the tag that ends reasoning.
        closer = _REASONING_END.search(self.text, start, block.end)
        return closer.start() if closer else max(block.end, mark.end())

    def _fence(self, mark: re.Match[str]) -> int:
        label = _LANGUAGE.match(self.text, mark.end())
        language, at = ((label[1] or "").lower(), label.end()) if label else ("", mark.end())
        if language in (*template_marks.CALL_FENCES, *template_marks.DATA_FENCES, *template_marks.CODE_FENCES):
            block = read_block(self.text, at, self.tools, language)
            closing = _FENCE_END.match(self.text, block.end)
            if closing and (block.drafts or language in template_marks.CALL_FENCES):
                block.start, block.end = mark.start(), closing.end()
                return self._keep(block)
            at = block.end
        closing = _tag(mark[0][:8]).search(self.text, at)
        if closing and language in template_marks.CALL_FENCES:
            return self._keep(Block(mark.start(), closing.end(), marked=True, fence=language))
        if closing:
            return closing.end()
        if mid_sentence(self.text, mark.start()):
            return at
        closer = _REASONING_END.search(self.text, at)
        return closer.start() if closer else len(self.text)


@lru_cache(maxsize=64)
def _tag(tag: str) -> re.Pattern[str]:
    return re.compile(template_marks.any_of([tag]), re.I)
