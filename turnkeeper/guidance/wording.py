"""What the form of a message shows, in English and Chinese. In other languages no cue fires."""

import re
import unicodedata

from turnkeeper.exchange import ToolSpec

_WORD = re.compile(r"[一-鿿]|[^\W\d_一-鿿]+|\d+")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？\n])")
_SUFFIX = re.compile(r"(?<=\w{3})(ation|ing|er|or|ed|e)?s?$")
_DOUBLED = re.compile(r"(?<=\w\w)(\w)\1$")
_NOUN_PHRASE = re.compile(r"(the|an?|current|latest|today.s|\w+ (of|for|in))\b|[^a-z]", re.IGNORECASE)
_THIRD_PERSON = re.compile(r"^([a-z]{3,}?)(ies|(?:(?<=[cs]h)|(?<=ss)|(?<=x))es|(?<![siu])s)(?= )")
_CUE_CHARS = 2000


def _cue(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


def _stem(word: str) -> str:
    return _DOUBLED.sub(r"\1", _SUFFIX.sub("", word))[:7]


def words(text: str) -> list[str]:
    """Words, runs of digits and single Chinese characters, as written."""
    return _WORD.findall(unicodedata.normalize("NFKC", text))


def stems(text: str) -> set[str]:
    return {word if word.isdigit() else _stem(word.casefold()) for word in words(text)}


FILLER = stems(
    "a an the and or but if so of to in on at by for from with about as into up out is are was were be been am "
    "do does did have has had can could will would should i me my mine we us our you your it its this that these "
    "those there here he she they them their what which who where when why how s t m d ll re ve not no yes ok "
    "please like just some any all now today right want need let know tell give show get check look lookup find "
    "fetch use user given current currently specific specified return hi hello hey thanks also too then one"
)
_ACTING = stems(
    "add approve archive book buy call cancel charge clear close create delete deploy draft edit email forget "
    "invite issue lock mark message move notify order pay place post publish purchase refund register "
    "remind remove rename reserve reset restart schedule send set start stop submit subscribe switch text "
    "transfer turn unlock update upload write"
)
_READING = stems("get read list show fetch look check find search return retrieve calculate")
_RECORDING = stems("remember record log save note store memorize")
# Tools are mostly described in English, which shares no word with a message in Chinese.
_OCCASIONS_IN_CHINESE = {
    "plan": "计划|规划",
    "schedule": "日程|行程|时间表",
    "table": "表格",
    "comparison": "对比",
}
_ORDINALS = ("first|1st", "second|2nd", "third|3rd", "fourth|4th", "fifth|5th", "sixth|6th", "seventh|7th")

TABLE = _cue(r"\|.*\|\n\|[-:| ]+\|(\n\|.*\|)*\n?")
CHINESE = _cue(r"[一-鿿]")
NOT_LATIN = _cue(r"[^\W\d_\u0000-\u024f]")
TIME_OF_DAY = _cue(r"\b(time|clock|hours?|min(ute)?s?|late|how long)\b|几点|时间|分钟|小时")
TIME = _cue(
    r"\d ?([ap]\.?m|h\b|st\b|nd\b|rd\b|th\b)|\d[:/.-]\d|\b\d{4}\b|\b(at|by|for|on|to|until) \d|^\W*\d+\W*$|o.clock"
    r"|\b(noon|midnight|morning|afternoon|evening|(to)?night|today|tomorrow|yesterday|now|\w+day|days?|daily|week\w*"
    r"|month\w*|years?|hours?|min(ute)?s?|seconds?|(jan|febr)uary|march|april|may|june|july|august|\w+[mo]ber)\b"
    r"|[点號号周月晚早午]|星期|礼拜|[今明后昨每]天|分钟|小时|现在"
)
ANOTHER_STEP = _cue(r"(?<!^)\b(then|after that|afterwards|and (also|if))\b|然后|接着|之后|并且?|[，,]再|顺便")
AFRESH = _cue(
    r"\b(now|latest|still|yet|refresh|re-?(check|try|run|send|do)|another|once more|one more"
    r"|(check|look|try|do|run|send|roll|flip)\b[^.?!]{0,40}\bagain)\b|^\W*again|再|重新|现在|最新"
)
LOOKING_BACK = _cue(r"\b(was|were|did|earlier|before|again|said|told)\b|刚才|之前|来着")
FOLLOW_UP = _cue(r"^\W*((ok|okay|thanks|great)\W+)?(and|also|now|same|(what|how) about)\b|^那|呢\W*$")
REPLACING = _cue(
    r"\b(replace|swap|change|instead|switch|rename|update|correct|should be|make (it|that)|set)\b"
    r"|\b(drop|remove|cancel|delete|take out)\b.{0,80}\b(put|add|do|have)\b|[换改][成为]|替换"
)
REPLACED = _cue(r"\b(?:replace|swap|switch) (.{1,60}?) (?:with|for|by|to)\b")
REPLACEMENT = _cue(
    r"(?:\b(?:replace|swap)\b.{1,60}? (?:with|for)|\b(?:drop|remove|cancel|delete|take out)\b.{1,80}?\bput(?: in)?) "
    r"([^,.;!?]{1,60}?)(?: (?:in )?(?:there|instead|its place))*\W*$|换[成为]([^，。；！？]{1,30})\W*$"
)
PERSONAL_ERRAND = _cue(r"我的|帮我|给我|替我")
DECIDING = _cue(r"(^|[.,;!?] )(should|shall|do|will) (i|we)\b")
POINTING = _cue(r"\b(it|that|them|this one|those|same)\b")
DECLINING = _cue(r"\W*(no|nope|not now|never ?mind|forget it|thanks|thank you)\b|不|算了|谢")
ASKS_BACK = _cue(r"[?？]|please (provide|tell|give|share|specify)|let me know|请(提供|告诉|问|输入)")
_STATEMENT = _cue(
    r"^\W*(i|my|we|our|it|that|this|the|he|she|they|there|his|her|you|your|yesterday|today|last|hi|hello|hey|thanks"
    r"|thank|good|great|nice|cool|wow|oh|ok|okay|bye|goodbye|perfect|awesome|no|nope|never ?mind)\b"
    r"|^(我|他|她|你好|您好|谢|多谢|好的|昨天|再见|不用)"
)
_WISH = _cue(
    r"[?？]|\b(please|need|want|wish|wonder\w*|curious|meant?|instead|actually|(d|would) (like|love)|looking for"
    r"|(remind|tell|show|give|send|wake|get) me|(can|could|would|will) you|go ahead|do it)\b"
    r"|[吗呢请帮要想查]|多少|什么|怎么|哪|几|提醒我|给我|告诉我"
)
_CLAUSE = _cue(r"[,;:，；]| [-–—] | so ")
_INTERJECTION = _cue(r"^\W*(hi|hello|hey|thanks|great|cool|oh|ok|okay|no|perfect|good)\W+(?=\w)")
_INQUIRY = _cue(
    r"^\W*(what(?! about)|how(?! about)|who|when|where|why|which|did|does|is|are|was|were|have you|do you|do i)\b"
    r"|^[^请帮]*(什么|怎么|哪|了吗)"
)
_NEW_REQUEST = _cue(r"[?？吗]|^\W*(what|how|who|tell|show|give)\b|帮我|什么|怎么|多少")
_FORBIDDING = _cue(r"\b(don.?t|do not|never|no need to|without)\b(?! (forget|let))([^,.;!?]*)|(不要|不用|别)(?!忘)")


def _clauses(message: str) -> list[str]:
    sentences = _SENTENCE_END.split(message[:_CUE_CHARS])
    return [part.strip() for sentence in sentences for part in _CLAUSE.split(sentence) if words(part)]


def _states(clause: str) -> bool:
    rest = _INTERJECTION.sub("", clause)
    return bool(_STATEMENT.match(rest if len(words(rest)) > 2 else clause))


def is_remark(message: str) -> bool:
    """Whether it only states things, and asks for nothing."""
    clauses = [c for c in _clauses(message) if not re.match(r"(and|but|so|which|because|\d)", c)]
    return bool(clauses) and all(map(_states, clauses)) and not _WISH.search(message)


def is_inquiry(message: str) -> bool:
    """Whether it asks only for information, and for nothing to be done."""
    clauses = [clause for clause in _clauses(message) if not is_remark(clause)]
    polite = re.search(r"possible|able to|mind\b|why (not|don)|\b(and|then|if)\b", message, re.IGNORECASE)
    return bool(clauses) and not polite and all(_INQUIRY.match(clause) for clause in clauses)


def is_fragment(message: str) -> bool:
    """Whether it could be the answer to a question: short or a statement, and no request of its own."""
    if DECLINING.match(message) or _NEW_REQUEST.search(message):
        return False
    return is_remark(message) or len(words(message)) <= 10


def forbids(message: str, tool: ToolSpec) -> bool:
    """Whether the tool's subject comes up under a "don't", and nowhere else."""
    denied = [found[3] or "" for found in _FORBIDDING.finditer(message[:_CUE_CHARS])]
    if CHINESE.search(message):
        return bool(denied) and all(_FORBIDDING.search(c) or is_remark(c) for c in _clauses(message))
    rest = _FORBIDDING.sub("", message[:_CUE_CHARS])
    return any(mentions(clause, tool) for clause in denied) and not mentions(rest, tool)


def rows_counted(message: str, count: int) -> list[int]:
    """The places, among so many rows, of those that the message names by position."""
    patterns = [
        (place, rf"\b({ordinal}) (row|line)\b|\brow {place + 1}\b|第 ?[{chinese}{place + 1}] ?行")
        for place, (ordinal, chinese) in enumerate(zip(_ORDINALS, "一二三四五六七", strict=True))
    ]
    patterns.append((count - 1, r"\blast (row|line)\b|最后一行"))
    return sorted({place for place, pattern in patterns if place < count and re.search(pattern, message, re.I)})


def name_words(name: str) -> str:
    return " ".join(words(_CAMEL.sub(" ", name))).lower()


def subject(tool: ToolSpec) -> set[str]:
    named = stems(name_words(tool.name)) - FILLER
    return named - stems("calculate calc compute solve search info") or named


def mentions(text: str, tool: ToolSpec) -> bool:
    return bool(subject(tool) & stems(text))


def names(text: str, tool: ToolSpec) -> bool:
    """Whether the text has at least half of the words of the tool's name."""
    return mentions(text, tool) and 2 * len(subject(tool) & stems(text)) >= len(subject(tool))


def purpose(tool: ToolSpec) -> str:
    """The description's first sentence, worded to follow "to": "Sends mail" as "send mail"."""
    sentence = re.split(r"(?<!\.\w)\. ", " ".join(tool.description.split()))[0].rstrip(".") or name_words(tool.name)
    sentence = sentence[:1].lower() + sentence[1:]
    if _NOUN_PHRASE.match(sentence) and not re.match(r"(search|look|check|ask|query)(e?s)? ", sentence):
        return f"get {sentence}"
    return _THIRD_PERSON.sub(lambda verb: f"{verb[1]}y" if verb[2] == "ies" else verb[1], sentence)


def suits(text: str, tool: ToolSpec) -> bool:
    """Whether the text has a word from the part of the description that says when to use the tool."""
    occasions = stems(" ".join(_SENTENCE_END.split(tool.description)[1:])) - FILLER - _ACTING
    text = " ".join([text, *(word for word, chinese in _OCCASIONS_IN_CHINESE.items() if re.search(chinese, text))])
    return bool(occasions & stems(text) - stems("ask reply answer something anything change before"))


def comes_first(tool: ToolSpec) -> bool:
    """Whether it is a source that needs no arguments, and is described as one to read before other work."""
    early = re.search(r"\b(before|first)\b", tool.description, re.IGNORECASE)
    return bool(early) and reads(tool) and not tool.parameters.get("required")


def _verbs(tool: ToolSpec) -> set[str]:
    """The first word of the description, and of a name such as `make_payment` that has no verb there."""
    described = stems(" ".join(words(tool.description)[:1]))
    return described if described & _READING else described | stems(" ".join(name_words(tool.name).split()[:1]))


def acts(tool: ToolSpec) -> bool:
    """Whether it is described as changing something. Most tools do not declare that they only read."""
    return bool(_verbs(tool) & _ACTING)


def records(tool: ToolSpec) -> bool:
    """Whether it keeps what the user says, so that a plain remark may call for it."""
    return bool(_verbs(tool) & _RECORDING)


def changes(tool: ToolSpec) -> bool:
    return acts(tool) or records(tool)


def reads(tool: ToolSpec) -> bool:
    return bool(_verbs(tool) & _READING)
