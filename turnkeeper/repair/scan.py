"""Split a reply's text into reasoning, prose and calls, in one pass from left to right.

One pass means that a tag inside a call's argument, a code span or a result is never seen as a tag.
"""

import re
from dataclasses import dataclass, field
from functools import cache, lru_cache

from turnkeeper.repair import template_marks
from turnkeeper.repair.dialects import ACTION, DIALECTS, HEAD_TOKENS, INVOKE, Dialect, Found, Tools
from turnkeeper.repair.literals import MALFORMED, skip
from turnkeeper.repair.names import find_tool
from turnkeeper.repair.reading import WrittenCall

_LONGEST_TAG = 24
_OPENER = re.compile(rf"{template_marks.OPENER}|functools(?=\[)", re.I)
_CLOSER = re.compile(template_marks.CLOSER, re.I)
_SPACE = re.compile(r"\s*+")
_BETWEEN = re.compile(rf"(?:[\s;,}}]|\](?!<\])|</s>|{template_marks.any_of(template_marks.NOISE)})*+")
_EMPTY_LIST = re.compile(r"\[\s*+\]")
# Gemma dresses its calls as a script: comments, an assignment, a print of the result.
_SCRIPT = re.compile(r"#[^\n]*+|\w++ *+= *+(?=[\w.]++\()|print\(\w++\)")
_FENCE = re.compile(r"```(?:json|xml|python|tool_code|tool_call)?")
_REASONING_END = re.compile(rf"(?:{template_marks.any_of(template_marks.REASONING_CLOSERS)})(?=\r?\n)")
# A blank line or a bare tag could lie inside a broken call's string, and what follows it must not run.
_RESUME = re.compile(rf"(?:{_CLOSER.pattern})(?=[ \t\r]*+(?:\n|\Z))|\n```(?!\w)|{_REASONING_END.pattern}")
_RESUME_UNMARKED = re.compile(rf"{_RESUME.pattern}|\n\r?\n")


@dataclass
class Block:
    """Calls that follow each other, with whatever tags and fences the model put around them."""

    start: int
    end: int
    calls: list[WrittenCall] = field(default_factory=list)
    marked: bool = False
    """Whether tags or tokens say that this is a call."""
    dialect: str = ""
    fence: str | None = None
    """The language of the fence around it."""
    empty: bool = False
    """It holds a list of no calls."""


def read_block(text: str, start: int, tools: Tools, fence: str | None = None) -> Block:
    """`end` is how far the text was read, even if it held no call."""
    block = Block(start, start, marked=fence in template_marks.CALL_FENCES, fence=fence)
    at, opened, fenced = skip(_SPACE, text, start), block.marked, False
    while at < len(text):
        if tag := _OPENER.match(text, at):
            block.marked = opened = True
        elif tag := _CLOSER.match(text, at):
            block.marked, opened = True, False
        elif fence is None and (opened or fenced) and (tag := _FENCE.match(text, at)):
            fenced = not fenced
        elif fence in template_marks.CALL_FENCES and (tag := _SCRIPT.match(text, at)):
            pass
        elif opened and (tag := _EMPTY_LIST.match(text, at)):
            block.empty = True
        elif not _read_call(text, at, tools, block, opened):
            break
        if tag:
            block.end = tag.end()
        at = skip(_BETWEEN if block.calls else _SPACE, text, block.end)
        if block.calls:
            block.end += len(text[block.end : at].rstrip())
    return block


def _read_call(text: str, at: int, tools: Tools, block: Block, opened: bool) -> bool:
    for dialect, pattern in _heads():
        if head := pattern.match(text, at):
            found = dialect.read(head, tools, opened or dialect.marked)
            break
    else:
        return False
    if not found.calls and dialect.name in ("json", "python") and _CLOSER.match(text, skip(_SPACE, text, found.end)):
        found = dialect.read(head, tools, True)
    if not found.calls and opened and dialect.name == "json":
        found = Found((WrittenCall("", problem=MALFORMED),), found.end)
    if not found.calls:
        if not block.calls and not block.marked:
            block.end = found.end
        return False
    block.calls += found.calls
    block.marked |= dialect.marked
    block.dialect = block.dialect or dialect.name
    block.end = _broken_end(text, at, found.end, block.marked) if found.broken else found.end
    return True


def _broken_end(text: str, start: int, stuck: int, marked: bool) -> int:
    # A call abandoned in reasoning whose opening tag was dropped must not swallow the closing tag.
    resume = _REASONING_END.search(text, start + 1, stuck + _LONGEST_TAG)
    if not resume or resume.start() > stuck:
        resume = (_RESUME if marked else _RESUME_UNMARKED).search(text, max(stuck, start + 1))
    return resume.start() if resume else len(text)


@cache
def _heads() -> list[tuple[Dialect, re.Pattern[str]]]:
    return [(dialect, re.compile(dialect.head)) for dialect in DIALECTS]


# The pass over a whole reply.

_MAY_HOLD_MARKUP = re.compile(r"[<\[{`◁]|~~~|\w\(|Action Input")
_CALL_TOKEN = f"{template_marks.OPENER}|{template_marks.CLOSER}|{template_marks.any_of(HEAD_TOKENS)}"
_MARK = re.compile(
    r"(?=[<\[\]`~◁tcf])(?:(?P<fence>```++|~~~++)|(?P<span>``[^\n]{1,500}?``|`[^`\n]++`)"
    rf"|(?P<think>(?i:{template_marks.any_of(template_marks.REASONING)}))"
    rf"|(?P<think_end>(?i:{template_marks.any_of(template_marks.REASONING_CLOSERS)}))"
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
_REASONING_END_AT_LINE_START = re.compile(rf"^(?:{template_marks.any_of(template_marks.REASONING_CLOSERS)})", re.M)
_CALL_FOLLOWS = re.compile(r"\s*+<")
_CLOSERS = {opener.lower(): closer for opener, closer in (template_marks.REASONING | template_marks.RESULTS).items()}


@dataclass(frozen=True)
class Scan:
    text: str
    """The prose before the first call, or all of it."""
    reasoning: str = ""
    blocks: tuple[Block, ...] = ()
    """The calls that are made. A block with no calls is markup that could not be read."""
    only_echo: bool = False
    """The text is nothing but a tool's result."""
    could_be_example: bool = False
    """The calls stand beside prose, which may be showing them."""


def scan(text: str, tools: Tools, *, calling: bool = False, may_run: bool = True) -> Scan:
    """`calling` says that the server found calls, so that none in the text is an example.

    Without `may_run` no call was asked for, and one with prose on both sides is part of the answer.
    """
    text = text.removeprefix("\ufeff")
    return _Scanner(text, tools).run(calling, may_run) if _MAY_HOLD_MARKUP.search(text) else Scan(text.strip())


class _Scanner:
    def __init__(self, text: str, tools: Tools) -> None:
        self.text, self.tools = text, tools
        self.reasoning: list[str] = []
        self.blocks: list[Block] = []
        self.prose: list[list[str]] = [[]]
        self.filed = 0
        """Text before this has been filed as prose, reasoning or a block."""
        self.think_seen = False
        self.echoed = 0
        self.results: list[int] = []

    def run(self, calling: bool, may_run: bool) -> Scan:
        at = 0
        while mark := _MARK.search(self.text, at):
            at = max(getattr(self, f"_{mark.lastgroup}")(mark), mark.start() + 1)
        self._drop(len(self.text), len(self.text))
        prose = ["".join(parts) for parts in self.prose]
        every_block = dict.fromkeys(range(len(self.blocks)), False)
        in_doubt = every_block if calling else _calls_made(prose, self.blocks, self.tools, may_run)
        made = list(in_doubt)
        if made:
            # What follows a result that the model made up rests on that result.
            invented = next((at for at in self.results if at > self.blocks[made[0]].start), len(self.text))
            made = [index for index in made if self.blocks[index].start < invented]
        shown = self.blocks[: made[0]] if made else self.blocks
        text = "".join(before + self.text[b.start : b.end] for before, b in zip(prose, shown, strict=False))
        text = (text + prose[len(shown)]).strip()
        reasoning = "\n\n".join(part.strip() for part in self.reasoning if part.strip())
        blocks, only_echo = tuple(self.blocks[index] for index in made), 0 < len("".join(text.split())) <= self.echoed
        return Scan(text, reasoning, blocks, only_echo, any(in_doubt[index] for index in made))

    def _drop(self, start: int, end: int) -> int:
        self.prose[-1].append(self.text[self.filed : start])
        self.filed = end
        return end

    def _file_block(self, block: Block) -> int:
        self._drop(block.start, block.end)
        self.blocks.append(block)
        if _OBSERVATION.match(self.text, block.end):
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
        named = _mentioned(self.text, *mark.span()) and mark.start() != self.filed
        return mark.end() if named else self._drop(*mark.span())

    def _think(self, mark: re.Match[str]) -> int:
        self.think_seen = True
        if _mentioned(self.text, *mark.span()):
            return mark.end()
        start, end = self._closer(mark)
        self.reasoning.append(self.text[mark.end() : start])
        return self._drop(mark.start(), end)

    def _think_end(self, mark: re.Match[str]) -> int:
        """A closing tag alone: the chat template opened the reasoning, so all before it is reasoning."""
        alone = _LINE_END.match(self.text, mark.end()) or _CALL_FOLLOWS.match(self.text, mark.end())
        if _mentioned(self.text, *mark.span()) or (self.think_seen and not self.reasoning and not alone):
            return mark.end()
        self._drop(*mark.span())
        if self.reasoning and not self.blocks and (not alone or _TEXT_END.match(self.text, mark.end())):
            return mark.end()
        spans = [self.text[block.start : block.end] for block in self.blocks]
        self.reasoning.append("".join("".join(p) + s for p, s in zip(self.prose, [*spans, ""], strict=True)))
        self.blocks, self.prose, self.results, self.echoed = [], [[]], [], 0
        return mark.end()

    def _result(self, mark: re.Match[str]) -> int:
        if _mentioned(self.text, *mark.span()) and _PROSE_FOLLOWS.match(self.text, mark.end()):
            return mark.end()
        end = self._closer(mark)[1]
        self.results.append(mark.start())
        self.echoed += len("".join(self.text[mark.start() : end].split()))
        return end

    def _call(self, mark: re.Match[str]) -> int:
        block = read_block(self.text, mark.start(), self.tools)
        in_sentence = mid_sentence(self.text, mark.start())
        if block.calls:
            return block.end if in_sentence and self._is_placeholder(mark, block) else self._file_block(block)
        if block.empty and not _mentioned(self.text, block.start, block.end):
            return self._drop(block.start, block.end)
        end = max(block.end, mark.end())
        dangling = _TEXT_END.match(self.text, end) and not self.text.startswith(" </", mark.start() - 1)
        if (in_sentence or _mentioned(self.text, *mark.span())) and not dangling:
            return end
        if not block.marked and not mark[0].startswith("<"):
            return end
        if _PROSE_FOLLOWS.match(self.text, end):
            return end
        if self.blocks and "/" in mark[0]:
            return self._drop(mark.start(), end)
        return self._file_block(Block(mark.start(), end, marked=True))

    def _is_placeholder(self, mark: re.Match[str], block: Block) -> bool:
        """Whether only a placeholder or a word follows the tag, as in `<tool_call> tag(s)`."""
        first = block.calls[0]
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
        if block.calls and (block.marked or introduced or ends_reply or not mid_sentence(self.text, start)):
            return self._file_block(block)
        if block.marked and not block.calls:
            return mark.end()
        # A quote left open in prose must not hide the tag that ends reasoning.
        closer = _REASONING_END_AT_LINE_START.search(self.text, start, block.end)
        return closer.start() if closer else max(block.end, mark.end())

    def _fence(self, mark: re.Match[str]) -> int:
        label = _LANGUAGE.match(self.text, mark.end())
        language, at = ((label[1] or "").lower(), label.end()) if label else ("", mark.end())
        if language in (*template_marks.CALL_FENCES, *template_marks.DATA_FENCES, *template_marks.CODE_FENCES):
            block = read_block(self.text, at, self.tools, language)
            closing = _FENCE_END.match(self.text, block.end)
            if closing and (block.calls or language in template_marks.CALL_FENCES):
                block.start, block.end = mark.start(), closing.end()
                return self._file_block(block)
            at = block.end
        closing = _tag(mark[0][:8]).search(self.text, at)
        if closing and language in template_marks.CALL_FENCES:
            return self._file_block(Block(mark.start(), closing.end(), marked=True, fence=language))
        if closing:
            return closing.end()
        if mid_sentence(self.text, mark.start()):
            return at
        closer = _REASONING_END_AT_LINE_START.search(self.text, at)
        return closer.start() if closer else len(self.text)


@lru_cache(maxsize=64)
def _tag(tag: str) -> re.Pattern[str]:
    return re.compile(template_marks.any_of([tag]), re.I)


# Telling a call that is made from one that is shown.

_RESULT_TAG = re.compile(template_marks.any_of((*template_marks.RESULTS, *template_marks.RESULTS.values())))
_CONTINUES = re.compile(r"[ \t]*+[a-z,.;:|*)\"'”’，。、）\u4e00-\u9fff]")
_BULLET = re.compile(r"^ *(?:[-*]|\d+\.) \Z", re.M)
_CALLED_A_TAG = re.compile(r" (?:tags?|tokens?|markers?|is an?|is the)\b| ?(?:标签|标记)")
_LEADS_TO_A_NOUN = "以用是到和与或个在把出现为即叫"
_OBSERVATION = re.compile(r"\s*+(?:\*\*)?(?:Observation|观察|观察结果)(?: ?\d{1,2})?(?:\*\*)?[:：]")
_REACT_STEP = re.compile(
    r"^[ *]*+(?:Question|Thought|Action|Observation|Final Answer|思考|观察|观察结果|最终答案)[ \d*]*+[:：]"
    r".*+(?:\n.++)*+",
    re.M,
)
_ENDS_IN_ACTION = re.compile(rf"{ACTION}\s*+\Z")
_WORD = re.compile(r"\w")
_STOPS = ".!?。！？…>]}▷"


def mid_sentence(text: str, at: int) -> bool:
    """Whether a sentence is under way on this line."""
    before = text[max(at - 40, 0) : at].rpartition("\n")[2].rstrip()
    return bool(before) and before[-1] not in _STOPS


def _mentioned(text: str, start: int, end: int) -> bool:
    """Whether a tag that holds no call stands as a word in a sentence."""
    if _CALLED_A_TAG.match(text, end) or _BULLET.search(text, max(start - 8, 0), start):
        return True
    before = text[start - 1 : start]
    if before.isalnum() and before not in _LEADS_TO_A_NOUN:
        return False
    return mid_sentence(text, start) and bool(_CONTINUES.match(text, end))


def _calls_made(prose: list[str], blocks: list[Block], tools: Tools, may_run: bool) -> dict[int, bool]:
    """The blocks that are not quotations, each with whether it could be an example.

    `prose` is the text before each block, then the text after the last. Only its layout counts, never its words.
    """
    made: dict[int, bool] = {}
    prose_follows = bool(blocks and _WORD.search(_own_words(prose[-1], blocks[-1])))
    for index, block in enumerate(blocks):
        result_tag = _RESULT_TAG.search(prose[index + 1])
        if result_tag and result_tag[0] in template_marks.RESULTS.values():
            made = {}  # The result's opening tag was dropped, so everything up to here lay inside it.
            continue
        lead, trail = _own_words(prose[index], block), _own_words(prose[index + 1], block)
        unsure = prose_follows or _could_be_example(lead, trail, block)
        known = block.dialect == "react" or any(find_tool(call.name, tools) or call.problem for call in block.calls)
        # A block in the middle of an answer is part of it, unless it is in call tags or is a call that could run.
        meant = (block.marked and block.fence is None) or (may_run and (known or block.marked))
        explained = prose_follows and (_WORD.search(prose[0]) or not known) and not meant
        source_code = block.fence in template_marks.CODE_FENCES and not known
        if not (explained or source_code or _is_quoted(prose[index], trail, block)):
            made[index] = unsure
    marked = {index: unsure for index, unsure in made.items() if blocks[index].marked}
    return marked if any(blocks[index].calls for index in marked) else made


def _own_words(text: str, block: Block) -> str:
    """Without a result that the model made up, and without the labelled steps of ReAct, which are markup."""
    text = _RESULT_TAG.split(text, 1)[0].partition("```tool_output")[0]
    in_react = block.dialect == "react" or _OBSERVATION.match(text) or _ENDS_IN_ACTION.search(text[-40:])
    return _REACT_STEP.sub("", text) if in_react else text


def _is_quoted(lead: str, trail: str, block: Block) -> bool:
    """In a block quote or a code span, or as a function that a sentence goes on about."""
    if lead.rpartition("\n")[2].strip() == ">" or lead.endswith("`"):
        return True
    in_sentence = block.fence is None and _WORD.search(trail.partition("\n")[0])
    return bool(in_sentence) and block.dialect == "python" and not block.marked


def _could_be_example(lead: str, trail: str, block: Block) -> bool:
    """Any prose puts an unmarked call in doubt. A call in its own tags may follow a finished sentence."""
    if _WORD.search(trail) or block.fence in template_marks.CODE_FENCES:
        return True
    if block.marked and block.fence not in template_marks.DATA_FENCES:
        leads_in = lead.rstrip(" *\r\n").endswith((":", "：")) or mid_sentence(lead, len(lead))
        return leads_in and bool(_WORD.search(lead))
    return bool(_WORD.search(lead))
