"""Tell a call that is made from one that is shown, by the words around it, in English and Chinese."""

import re

from turnkeeper.repair import template_marks
from turnkeeper.repair.blocks import Block

_NEAR = 300
_DISCLAIMS = re.compile(
    r"\b(?:not|n[’']t|never|without) (?:actually |really |going to |be |being )*"
    r"(?:run|execut|call|send|mak|invok)"
    r"\w* (?:it|this|that|them|anything)\b|\bnot (?:actually |being )?(?:running|executed|run)\b"
    r"|won[’']t (?:actually )?(?:run|execute)|\b(?:just|only) an? (?:example|illustration)"
    r"|nothing (?:was|is) run"
    r"|(?:不会|没有|并未|并不|不)(?:真的|真正|实际)?(?:执行|运行)|不会(?:真的|真正|实际)"
    r"|(?:只是|仅是|仅为|仅供|仅作).{0,6}(?:例|参考|说明|演示)",
    re.I,
)
_INTRODUCES = re.compile(
    r"(?:\b(?:example|for instance|e\.g\.|such as|looks? like|(?:the|this|call) format|syntax"
    r"|would (?:be|write|send|emit|use))"
    r"(?: (?:call|is|this|so|as follows|the following))*"
    r"|\bexample of [^.\n]{1,60}|\b(?:says|said|reads|contain(?:s|ed)|returned|wrote)(?: this)?"
    r"|(?:例如|比如|示例|例子|举例|(?<!表格)格式|写法|写着"
    r"|像这样)(?:是|为|如下|这样|的|来说)*)[\s:：,，*]*\Z",
    re.I,
)
_EXPLAINS = re.compile(
    r"\b(?:examples?|for instance|e\.g|such as|sample|illustrat\w+|looks? like|like (?:this|so)|would(?! you)"
    r"|format|syntax|template|schema|payload|snippet|usage|hypothetical\w*|suppose|means|how (?:to|you|it|a)"
    r"|you(?:[’']d| can| could| might| may| should| asked (?:what|how))|(?<=\w )you asked for"
    r"|if you (?:want|wrote|send|call)|earlier|previous(?:ly)?"
    r"|structure[ds]?|typical\w*|fixture|endpoint|config\w*|documentation|explain\w*|paste|copy|how the"
    r"|your (?:test|code|script)s?|called|I (?:sent|made|used|ran)"
    r"|says|said|contain(?:s|ed)|returned|logs?|shall I|should I"
    r"|(?:want|like) me to)\b"
    r"|例如|比如|示例|例子|举例|样例|范例|格式|写法|语法|模板|用法|演示|假设|表示|像这样"
    r"|结构|样子|这样的|解释|复制|粘贴|文档|[你您]可以|可以这样|刚才|之前|此前|写着|日志|要我|是否",
    re.I,
)
_ANNOUNCES = re.compile(
    r"\b(?:let me(?! know| explain)|let[’']s|I[’']ll|I will"
    r"|I(?:[’']m| am) (?:going to|\w+ing)|I need to|one moment"
    r"|calling|checking|fetching|looking|setting|running|please wait|hold on|a moment)\b"
    r"|我(?:来|将|会|先|现在|这就|马上|需要|帮)|让我|正在|马上|这就|稍等|稍候|[查看]询?一下|[为帮][你您]",
    re.I,
)
_ABOUT_MARKUP = re.compile(
    r"\b(?:examples?|format|syntax|models?|tags?|markers?"
    r"|tokens?|fence|server|pars\w+|wrap\w*|fields?|logs?)\b"
    r"|示例|例子|格式|语法|写法|模型|标签|标记|解析|字段|日志",
    re.I,
)
_RESULT_TAG = re.compile(template_marks.any_of((*template_marks.RESULTS, *template_marks.RESULTS.values())))
_SENTENCE_END = re.compile(r"(?<!e\.g)[.!?](?=\s)|[。！？]|\n\n")
_CONTINUES = re.compile(r"[ \t]*+[a-z,.;:|*)\"'”’，。、）\u4e00-\u9fff]")
_BULLET = re.compile(r"^ *(?:[-*]|\d+\.) \Z", re.M)
_CALLED_A_TAG = re.compile(r" (?:tags?|tokens?|markers?|is an?|is the)\b| ?(?:标签|标记)")
_LEADS_TO_A_NOUN = "以用是到和与或个在把出现为即叫"
OBSERVATION = re.compile(r"\s*+(?:\*\*)?(?:Observation|观察|观察结果)(?: ?\d{1,2})?(?:\*\*)?[:：]")
_REACT_STEP = re.compile(
    r"^[ *]*+(?:Question|Thought|Action|Observation|Final Answer|思考|观察|观察结果|最终答案)[ \d*]*+[:：]"
    r".*+(?:\n.++)*+",
    re.M,
)
_ABOUT_REACT = re.compile(r"ReAct|\b(?:trace|transcript|prompt|syntax)s?\b|\b(?:the|this) format\b|提示词|这种格式")
_STOPS = ".!?。！？…>]}▷"


def mid_sentence(text: str, at: int) -> bool:
    """Whether a sentence is under way on this line."""
    before = text[max(at - 40, 0) : at].rpartition("\n")[2].rstrip()
    return bool(before) and before[-1] not in _STOPS


def mentioned(text: str, start: int, end: int) -> bool:
    """Whether a tag stands as a word in a sentence."""
    if _CALLED_A_TAG.match(text, end) or _BULLET.search(text, max(start - 8, 0), start):
        return True
    before = text[start - 1 : start]
    if before.isalnum() and before not in _LEADS_TO_A_NOUN:
        return False
    return mid_sentence(text, start) and bool(_CONTINUES.match(text, end))


def calls_made(prose: list[str], blocks: list[Block], tools_known: list[bool]) -> list[int]:
    """Which blocks are meant to run. `prose` is the text before each block, then the text after the last."""
    made: list[int] = []
    showing = False
    after_steps = _REACT_STEP.sub("", prose[-1]).strip()[:_NEAR]
    for index, block in enumerate(blocks):
        lead, trail = prose[index][-_NEAR:], prose[index + 1][:_NEAR]
        result_tag = _RESULT_TAG.search(prose[index + 1])
        if result_tag and result_tag[0] in template_marks.RESULTS.values():
            # The result's opening tag was dropped, so everything up to here lay inside it.
            made, showing = [], True
        elif not block.marked and (block.dialect == "react" or OBSERVATION.match(trail)):
            lead = _REACT_STEP.sub("", prose[index])[-_NEAR:]
            showing = (showing and not lead.strip()) or _react_is_shown(lead, after_steps)
        elif block.marked and (block.fence is None or block.fence in template_marks.CALL_FENCES):
            showing = _marked_is_shown(lead, trail, block) or (showing and len(lead.strip()) < 5)
        else:
            inherited = showing and not _ANNOUNCES.search(_last_sentence(lead))
            showing = inherited or _plain_is_shown(lead, trail, prose[-1][:_NEAR], block, tools_known[index])
        if not showing:
            made.append(index)
    return made


def _marked_is_shown(lead: str, trail: str, block: Block) -> bool:
    sentence = _last_sentence(lead)
    if _INTRODUCES.search(sentence) or _DISCLAIMS.search(sentence) or _DISCLAIMS.search(trail):
        return True
    if lead.rpartition("\n")[2].strip() == ">" or lead.endswith("`"):
        return True
    if _ANNOUNCES.search(sentence):
        return False
    if block.fence is None and mid_sentence(lead, len(lead)) and _CONTINUES.match(trail):
        return True
    if not trail.strip() or trail.lstrip().startswith(("<", "`", "[")) or _ANNOUNCES.search(trail):
        return False
    presented = lead.rstrip().endswith((":", "：")) or _EXPLAINS.search(lead) or _EXPLAINS.search(trail)
    return bool(presented and (_ABOUT_MARKUP.search(sentence) or _ABOUT_MARKUP.search(trail)))


def _react_is_shown(lead: str, trail: str) -> bool:
    """By the words outside the Thought and Observation steps, which may say anything."""
    if _DISCLAIMS.search(lead) or _DISCLAIMS.search(trail) or _ABOUT_REACT.search(lead + trail):
        return True
    if _ANNOUNCES.search(_last_sentence(lead)):
        return bool(_ABOUT_MARKUP.search(lead))
    presented = lead.rstrip().endswith((":", "：")) and not _is_assent(lead)
    return presented or bool(_EXPLAINS.search(lead) or _ABOUT_MARKUP.search(lead))


def _plain_is_shown(lead: str, trail: str, tail: str, block: Block, known: bool) -> bool:
    sentence = _last_sentence(lead)
    announced = bool(_ANNOUNCES.search(sentence))
    if _DISCLAIMS.search(lead) or _DISCLAIMS.search(tail) or _INTRODUCES.search(sentence):
        return True
    if _EXPLAINS.search(sentence if announced else lead):
        return True
    if block.fence is None and trail.partition("\n")[0].strip(" \t\r.。") and not announced:
        return True
    announced = announced or bool(_ANNOUNCES.search(lead))
    if tail.strip(" \t\r\n.。"):
        if _EXPLAINS.search(tail):
            return True
        opens_the_reply = not lead.strip() and block.fence is None and block.dialect != "python"
        return not (known and (announced or opens_the_reply or _ANNOUNCES.search(tail)))
    if block.fence in template_marks.CODE_FENCES and not known:
        return True
    needs_announcing = not known or (block.dialect == "python" and not block.listed)
    needs_announcing |= mid_sentence(lead, len(lead)) and not lead.rstrip().endswith((":", "："))
    return needs_announcing and bool(lead.strip()) and not announced and not _is_assent(lead)


def _is_assent(lead: str) -> bool:
    return bool(re.fullmatch(r"(?:sure|ok(?:ay)?|of course|certainly|on it|then|and|好的?|然后|\W)*+", lead, re.I))


def _last_sentence(lead: str) -> str:
    return next((part for part in reversed(_SENTENCE_END.split(lead)) if part.strip()), "")
