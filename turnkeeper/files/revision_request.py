"""Before a small model is asked for edits: which document a message may mean, and whether it wants a change at all."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from turnkeeper.common.text import clip
from turnkeeper.common.words import keywords
from turnkeeper.exchange import PromptMessage
from turnkeeper.files.documents import SMALL_FILE_BYTES, Document
from turnkeeper.files.edits import Edit
from turnkeeper.files.mentions import Mentions
from turnkeeper.files.revision import Prompt, Revision, Schema, TextRevision, fields, revision_of
from turnkeeper.files.tables import parse, tables_of
from turnkeeper.storage.entries import Entry

KINDS = ("edit", "undo", "question", "action", "other")
_RECENT_TURNS = 3
_PASTED_SHARE = 0.25
_LINES_COMPARED = 8
_ACTIONS_NAMED = 8
_REQUEST_CHARS = 2000


def likeliest(documents: Sequence[Document], message: Entry, window: Sequence[Entry]) -> Document | None:
    """The one that shares most words with the message, counting those in which it was asked for. Else the latest."""
    asked = {entry.turn: entry.text[:_REQUEST_CHARS] for entry in window if entry.kind == "user"}
    mentions = Mentions(message.text)

    def rank(document: Document) -> tuple[bool, float, bool, int]:
        if document.turn == message.turn:  # A long message may be a draft, or else be all about another document.
            return document.version is not None, len(mentions.terms) * _PASTED_SHARE, False, 0
        is_small = document.version is None or document.version.size <= SMALL_FILE_BYTES
        about = f"{document.name} {asked.get(document.turn, '')} {document.file.text if is_small else ''}"
        shared = sum(len(term) > 1 for term in mentions.within(about))
        is_last = document.turn == message.turn - 1
        return False, shared + is_last / 2, document.version is not None, document.turn

    def is_likely(document: Document) -> bool:
        is_long = document.version is not None and document.version.size > SMALL_FILE_BYTES
        if document.version is None and document.turn < message.turn and _mostly_asks(document.file.text):
            return False  # The message answers those questions, and does not reword them.
        if document.version is None and "\n" not in document.file.text.strip():  # Most paragraphs are no drafts.
            return document.turn == message.turn or rank(document)[1] >= 1
        recent = message.turn - document.turn <= (_RECENT_TURNS if document.version else 1)
        return recent or is_long or rank(document)[1] >= 1

    # A long message or result is a file only so that it can be read.
    own = [each for each in documents if not (each.version and each.version.source and each.name.endswith(".txt"))]
    likely = list(filter(is_likely, own))
    # A search's result may quote the very document, and so share every word with the message.
    said = [each for each in likely if each.version or each.origin != "tool"]
    return max(said or likely, key=rank, default=None)


def revision_for(document: Document, message: Entry, narrow: bool) -> Revision:
    request = message.text
    if document.turn == message.turn and tables_of(blocks := parse(request)):  # It is what stands around the table.
        request = "".join(block for block in blocks if isinstance(block, str)).strip()
    is_draft = document.version is None or document.name.startswith("draft-")
    return revision_of(
        document.name,
        document.file.text,
        clip(request, _REQUEST_CHARS),
        narrow,
        as_text=is_draft and not document.name.startswith("table-"),
    )


def question(kind: str, actions: Sequence[str]) -> tuple[str, Schema]:
    """With tools that act, "cancel the second one" is about an order and not about the table that lists it."""
    action = f"ask to {' or '.join(actions[:_ACTIONS_NAMED])} (action), " if actions else ""
    ending = (
        f"\n\nDoes this message {action}change, correct or add to the {kind} (edit), undo the last edit (undo), "
        "ask something (question), or none of these (other)? Answer as JSON."
    )
    return ending, fields(kind={"enum": [each for each in KINDS if actions or each != "action"]})


def draft_question(document: Document, messages: Sequence[Entry]) -> tuple[Prompt, Schema] | None:
    """For a reply that may be only an answer. A small model would take "put that in a table" for a change to it."""
    asked = next((entry.text for entry in messages if entry.kind == "user" and entry.turn == document.turn), "")
    if document.version or document.origin == "message" or not document.name.startswith("draft-") or not asked:
        return None
    question = (
        "Does this request ask for a draft, plan or list to be written (write), or for information (inform)? "
        "Answer as JSON.\n\nRequest: "
    )
    return (PromptMessage("user", (question, clip(asked, _REQUEST_CHARS))),), fields(kind={"enum": ["write", "inform"]})


def may_mean_undo(request: str, previous: str, current: str) -> bool:
    """A small model takes many a removal for an undo. It is none if it names a line that the last edit left alone."""
    was, now, mentions = set(previous.splitlines()), set(current.splitlines()), Mentions(request)
    untouched = [line for line in current.splitlines() if line in was]
    near = "\n".join(untouched[place] for place in mentions.likeliest(untouched, _LINES_COMPARED))
    return not any(len(term) > 1 for term in mentions.within(near) - mentions.within("\n".join(was ^ now)))


def asks_for_more(revision: Revision, edits: Sequence[Edit], name: str, tools: Sequence[str]) -> bool:
    """Whether the message seems to want more than these edits: it has a question beside them, or names a tool."""
    sentences = re.findall(r"[^.!?。！？\n]+[.!?。！？]?", revision.request.strip())
    accounted = keywords(" ".join([name, revision.shown, *(f"{edit.value} {edit.cells}" for edit in edits)]))
    left = set(keywords(revision.request)).difference(accounted)
    has_question = len(sentences) > 1 and sentences[-1].endswith(("?", "？"))
    return has_question or any(left.intersection(keywords(tool)[-1:]) for tool in tools)


@dataclass(frozen=True)
class PastedDraft:
    """A message that holds both a draft and the request to change it, which is its first or its last paragraph."""

    text: str
    first: str
    last: str

    @classmethod
    def of(cls, document: Document, message: Entry) -> "PastedDraft | None":
        if document.version or document.turn != message.turn:
            return None
        return cls(document.file.text, *_ends(document.file.text))

    @property
    def prompt(self) -> tuple[PromptMessage, ...]:
        shown = (
            f"{name}: {clip(part.strip(), _REQUEST_CHARS)}" for name, part in (("A", self.first), ("B", self.last))
        )
        asked = "\n\nWhich of these two tells an editor what to change? Answer as JSON."
        return (PromptMessage("user", ("\n\n".join(shown), asked)),)

    @property
    def schema(self) -> Schema:
        return fields(answer={"enum": ["A", "B"]})

    def split(self, answer: str, narrow: bool) -> tuple[Revision, list[Edit]]:
        """The revision, and the edit that first takes the request out of the text."""
        request = self.last if '"B"' in answer else self.first
        draft = self.text.replace(request, "", 1)
        return TextRevision(draft, request.strip(), narrow), [Edit(op="replace", old=request, value="")]


def without_request(text: str, edits: Sequence[Edit]) -> str:
    """A pasted draft without its first or last paragraph, if that is where the user asked for these edits."""
    ends = _ends(text)
    if any(edit.old in ends and not edit.value for edit in edits):  # The edits take it out themselves.
        return text
    old, new = (Mentions(" ".join(getattr(edit, name) or "" for edit in edits)) for name in ("old", "value"))
    rest = {end: text.replace(end, "", 1) for end in ends}
    asks = {end: 2 * len(new.within(end) - old.terms) + len(old.within(end)) for end in ends}
    possible = [end for end in ends if asks[end] and all(edit.old in rest[end] for edit in edits)]
    return rest[max(possible, key=asks.__getitem__)] if possible else text


def _mostly_asks(text: str) -> bool:
    lines = list(filter(str.strip, text.splitlines()))
    return 2 * sum(bool(re.search("[?？؟]", line)) for line in lines) > max(len(lines), 2)


def _ends(text: str) -> tuple[str, str]:
    """The first and the last paragraph, or failing that line or sentence, each with its gap to the rest."""
    for part in (r".+?(?:\n\s*\n|\Z)", r".+?(?:\n|\Z)", r".+?(?:[.!?:。！？：]\s*|\Z)"):
        if len(parts := re.findall(part, text.rstrip(), re.S)) > 1:
            break
    return parts[0], text[len("".join(parts[:-1]).rstrip()) :]
