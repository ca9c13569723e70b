"""For a small model: ask whether the message wants a table or a draft changed, and then for the edits."""

import re
from collections.abc import Sequence

from turnkeeper.common.text import to_json
from turnkeeper.exchange import RawCall, RawReply, Request
from turnkeeper.files.documents import EDIT_TOOL, Document, Documents
from turnkeeper.files.edits import Edit
from turnkeeper.files.revision import Prompt, Revision, Schema
from turnkeeper.files.revision_request import (
    KINDS,
    PastedDraft,
    asks_for_more,
    draft_question,
    likeliest,
    may_mean_undo,
    question,
    revision_for,
)
from turnkeeper.guidance.confirming import held_calls
from turnkeeper.guidance.guided_request import Refused, ask_guided
from turnkeeper.memory.tokens import count_tokens
from turnkeeper.nodes.shared.model_request import as_round, ask, needs_guidance, needs_help_to_edit
from turnkeeper.nodes.shared.prompting import build_prompt
from turnkeeper.nodes.shared.replies import hand_to_validate
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update, awaits_reply
from turnkeeper.repair import new_call_id
from turnkeeper.storage.entries import Entry

_WORD_TOKENS = 16
_SPARE_TOKENS = 100
_END_OF_TABLE = ("|\n\n",)


def revise(run: Run) -> Update:
    no_edit = run.update(revising=False, guided=needs_guidance(run))
    if not awaits_reply(run.state) or not needs_help_to_edit(run):
        return no_edit
    if needs_guidance(run) and held_calls(as_round(run)):  # "Make it 20" is about the call, and not about a draft.
        return no_edit
    documents, message = Documents(run.journal.files), run.open_turn[0]
    if (document := likeliest(documents.editable(run.with_recalled), message, run.window)) is None:
        return no_edit
    pasted = PastedDraft.of(document, message)
    revision = revision_for(document, message, narrow=needs_guidance(run))
    kind = _kind_of_message(run, revision)
    if kind == "undo" and _may_undo(documents, document, revision.request):
        edits = [Edit(op="undo")]
    elif kind in ("edit", "undo") and not _is_only_an_answer(run, document):
        first: list[Edit] = []
        if pasted:
            reply = ask(run, Request(pasted.prompt, schema=pasted.schema, max_tokens=_WORD_TOKENS), "edit")
            revision, first = pasted.split(reply.text, narrow=needs_guidance(run))
        if not (edits := _ask_for_edits(run, revision)):
            run.note(f"The model named no change to {document.name} that the message gives ground for.")
            return no_edit
        edits = first + edits
    else:
        return no_edit
    arguments = {"edits": [edit.model_dump(exclude_defaults=True) for edit in edits], "file": document.name}
    ends_turn = not asks_for_more(revision, edits, document.name, _own_tools(run))
    call = RawReply(calls=(RawCall(EDIT_TOOL, to_json(arguments), new_call_id()),))
    return hand_to_validate(run, call, revising=False, edit_ends_turn=ends_turn)


def _kind_of_message(run: Run, revision: Revision) -> str:
    """A local server caches one prompt, so the question follows whichever it has: the usual one or the last edit's.

    But under the edit's prompt, a small model takes even "send it" for an edit.
    """
    own = [run.offered.tools[name] for name in _own_tools(run)]
    used_tools = any(call.name != EDIT_TOOL for entry in run.window for call in entry.calls)
    acting = [tool for tool in own if tool.side_effects and not tool.idempotent]
    actions = [tool.name for tool in acting if used_tools or tool.approvals]
    ending, schema = question(revision.kind, actions)
    last_reply = next((entry for entry in reversed(run.window) if entry.is_answer), None)
    follows_edit = (
        last_reply is None or last_reply.data.get("node") == "tools" or "tokens" not in _stored(run, last_reply).data
    )
    if follows_edit and (revision.mentioned or not actions):
        reply = ask(run, Request(revision.prompt(ending), schema=schema, max_tokens=_WORD_TOKENS), "check")
    elif needs_guidance(run):
        try:
            reply = ask_guided(as_round(run), "check", ending, schema=schema, max_tokens=_WORD_TOKENS)
        except Refused:
            return ""
    else:  # With the tools, which are part of the cached prompt.

        def request(budget: int) -> Request:
            prompt = build_prompt(run, budget - run.offered.tokens, ending.strip())
            return Request(prompt, run.offered.specs, schema, _WORD_TOKENS)

        reply = ask(run, request, "check")
    return next((word for word in re.findall(r"[a-z]+", reply.text.lower()) if word in KINDS), "")


def _is_only_an_answer(run: Run, document: Document) -> bool:
    """A larger model is not asked: it takes a request for an email to be one for information, as the email is."""
    if not needs_guidance(run) or (asking := draft_question(document, run.window)) is None:
        return False
    return "inform" in ask(run, Request(asking[0], schema=asking[1], max_tokens=_WORD_TOKENS), "check").text


def _ask_for_edits(run: Run, revision: Revision) -> list[Edit]:
    limit = min(2 * count_tokens(revision.shown + revision.request) + _SPARE_TOKENS, run.traits.reply_tokens)
    prompt = revision.prompt("\n\nIf this only asks a question, write []." * revision.is_question)

    def attempt(prompt: Prompt, schema: Schema | None) -> list[Edit]:
        request = Request(prompt, schema=schema, max_tokens=limit, stop=() if schema else _END_OF_TABLE, copies=True)
        return revision.edits(ask(run, request, "edit").text)

    return attempt(prompt, revision.schema) or (attempt(*revision.second_try) if revision.second_try else [])


def _may_undo(documents: Documents, document: Document, request: str) -> bool:
    earlier = document.version and documents.store.find(document.name, document.version.undo_to)
    return earlier is not None and may_mean_undo(request, documents.read(earlier).text, document.file.text)


def _stored(run: Run, message: Entry) -> Entry:
    """Only the journal tells a reply that a model wrote here, with its tokens, from one that was loaded."""
    return run.journal.find(message.key or "") or message


def _own_tools(run: Run) -> Sequence[str]:
    return [name for name in run.offered.tools if name not in {tool.name for tool in run.file_tools}]
