"""Who decides a waiting call. While that is an approver, nothing that the user sends may close or change it."""

from collections.abc import Sequence

from turnkeeper.calls.decisions import Decision, check_not_sent_again, match_decisions, tool_at, under_policy
from turnkeeper.nodes.shared.run import Run
from turnkeeper.results import Pending
from turnkeeper.storage.cards import KEPT_MESSAGE, Waiting
from turnkeeper.storage.children import decisions_in_turn
from turnkeeper.storage.entries import Entry, new_key
from turnkeeper.storage.files import Change

NOT_TAKEN = "Your message was not passed on"


def waiting_calls(run: Run) -> list[Waiting]:
    return under_policy(run.ledger.waiting(), run.setup.toolbox.tools)


def owner_of(run: Run, waiting: Waiting) -> Run:
    """The run of the agent that made the call: this one, or a sub-agent."""
    *sub_agents, _ = waiting.tool.split(".")
    return run.of_sub_agent(sub_agents, waiting.session_id) if sub_agents else run


def decisions_on(run: Run, given: object, waiting: Sequence[Waiting]) -> list[tuple[Waiting, Decision]]:
    """Raises InvalidDecision. Only the application may say who decided, so a signed-in user decides as themself."""
    if run.signed_in and isinstance(given, list):
        given = [each.model_copy(update={"by": None}) for each in given]
    matched = match_decisions(given, waiting, lambda each: owner_of(run, each).toolset, run.user_id)
    for each, decision in matched:
        check_not_sent_again(decision, each, lambda: decisions_in_turn(run.journal))
    return matched


def awaits_approver(run: Run) -> bool:
    """From when an approver is asked until the call has its outcome."""
    if run.journal.session.status != "unfinished":
        return False
    tools = run.setup.toolbox.tools
    return any(tool.approver if (tool := tool_at(tools, path)) else stored for path, stored in run.ledger.unsettled())


def turn_away(run: Run, what: str, messages: Sequence[Entry] = ()) -> None:
    """The user's `messages` open no turn. They are kept, and go on the approver's card."""
    turn = run.journal.session.turns
    text = f"{what} was not taken: a call is an approver's to decide, and stays as it is."
    notes = [Entry("note", turn, text, {"node": "begin"})] + [
        Entry("note", turn, said.text, {"node": "begin", "kept": True}, KEPT_MESSAGE + (said.key or new_key()))
        for said in messages
        if said.text.strip()
    ]

    def write() -> None:
        for note in notes:
            run.journal.append(note)
        for file in (file for said in messages for file in said.sent):
            run.journal.files.add(Change(file.name, file, "sent"), turn, "")

    run.journal.write(write)


def still_waiting(pending: Sequence[Pending]) -> str:
    """The reply to a message that was turned away."""
    theirs = [call for call in pending if call.approver] or pending
    waits = " ".join(call.description for call in theirs)
    return f"{waits} {NOT_TAKEN} to the assistant yet. Its text is kept, and is shown to whoever decides."
