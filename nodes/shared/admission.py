"""What `Agent` checks before it invokes the graph, so that a refused message or decision reaches no checkpoint.

The steps make the same checks again, for a graph that is invoked directly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langgraph.runtime import Runtime

from turnkeeper.calls.decisions import Decision, not_yours, read_decisions
from turnkeeper.calls.hooks import InputScreen
from turnkeeper.calls.yes_words import approved_by_yes
from turnkeeper.common.text import one_line
from turnkeeper.errors import InvalidDecision, InvalidInput
from turnkeeper.nodes.shared.approvers import awaits_approver, decisions_on, turn_away, waiting_calls
from turnkeeper.nodes.shared.options import check_options, missing_options
from turnkeeper.nodes.shared.prompting import check_fits, check_vision
from turnkeeper.nodes.shared.run import CACHE_KEY, Run, StepCache
from turnkeeper.nodes.shared.state import Context
from turnkeeper.nodes.shared.verdicts import withdraw_approved
from turnkeeper.setup import Setup
from turnkeeper.storage.cards import Waiting
from turnkeeper.storage.entries import Entry, entry_data
from turnkeeper.storage.replaced import said_in, sent_with, was_replaced


def new_step_cache() -> dict[str, StepCache]:
    """For the config of one `invoke` under a lease."""
    return {CACHE_KEY: StepCache(is_leased=True)}


class Admission:
    """Reads the session once, so make a new one after the graph has run."""

    def __init__(self, setup: Setup, configurable: Mapping[str, Any], context: Context) -> None:
        self._run = Run(setup, {"messages": []}, configurable, Runtime(context=context))
        self.journal = self._run.journal
        self.screen = InputScreen(self._run.hooks)

    def waiting(self) -> list[Waiting]:
        return waiting_calls(self._run)

    def awaits_approver(self) -> bool:
        return awaits_approver(self._run)

    def sent_before(self, said: Entry) -> Entry | None:
        """The stored message with the same request id, or the one that has taken its place."""
        earlier = self.journal.find(said.key or "")
        if earlier and (earlier := self.journal.standing_for(earlier)) is None:
            raise was_replaced()
        return earlier

    def in_place_of(self, turn: object, said: Entry, is_new: bool) -> Entry:
        """The message with which to replace that turn. An empty one stands for the turn's own."""
        last = self.journal.session.turns
        if isinstance(turn, bool) or not isinstance(turn, int) or not 1 <= turn <= last:
            has = f"has turns 1 to {last}" if last else "has none yet"
            raise InvalidInput(f"There is no turn {one_line(repr(turn), 40)} to replace. The session {has}.")
        if is_new and self.awaits_approver():
            raise InvalidInput(
                "No turn can be replaced while a call is an approver's to decide. Wait for that, or withdraw the call."
            )
        if not (said.text.strip() or said.images or said.sent):
            said = replace(said_in(self.journal, turn), key=said.key)
            if not (said.text.strip() or said.images or said.sent):
                raise InvalidInput(f"Turn {turn} has no message left to send again. Give one.")
        return said

    def screened(self, said: Entry) -> Entry:
        """The message as the hooks leave it. If one stops it, `screen.stop` has the reply."""
        said = replace(said, text=self.screen.words(said.text), sent=tuple(map(self.screen.file, said.sent)))
        bare = Entry("user", 0, said.text, entry_data({"event": "event" in said.data}), said.key)
        return bare if self.screen.stop else said

    def expire_calls(self) -> bool:
        """Decline the calls that are past their deadline. False if there are none."""
        journal = self.journal
        late = [each for each in journal.session.waiting if not each.cut_off and each.card.has_expired(journal.now())]

        def write() -> None:
            for each in late:
                self._run.ledger.expire(each)
                text = f"Nobody decided on {each.card.name} before its deadline."
                journal.append(Entry("note", journal.session.turns, text, {"node": "approve"}))

        if late:
            journal.write(write)
        return bool(late)

    def typed_approvals(self, said: Entry, earlier: Entry | None) -> list[tuple[Waiting, Decision]]:
        """What a typed yes decides: nothing, unless all that it was typed for still waits. Records the yes."""
        ids = said.data.get("approves", [])
        # `earlier` has the same ids if its process died before the decision was recorded.
        if not ids or (earlier and earlier.data.get("approves") != ids):
            return []
        if not set(ids) <= set(approved_by_yes(waiting := self.waiting())):
            return []
        try:
            given = [{"type": "approve", "call_id": each, "by_position": True} for each in ids]
            decisions = self.checked_decisions(given, waiting)
        except InvalidDecision:  # Such as for a repeat of an approved call, when this may be the same yes sent twice.
            return []
        turn = self.journal.session.turns
        self.journal.record(Entry("note", turn, said.text, {"node": "approve", "approves": ids}, said.key))
        return decisions

    def keep_for_approver(self, said: Entry, is_stopped: bool) -> None:
        turn_away(self._run, "A new message", [] if is_stopped else [said])

    def check_new(self, said: Entry) -> None:
        if said.images:
            check_vision(self._run)
        last = self.journal.session.turns
        check_fits(
            self._run, said, () if said.text.isascii() else self.journal.turns(last - 1, last, messages_only=True)
        )

    def check_repeated(self, said: Entry, earlier: Entry) -> None:
        """`earlier` was sent under the same request id."""
        kept = sent_with(self.journal, [earlier])
        same_files = [(file.name, file.data) for file in kept] == [(file.name, file.data) for file in said.sent]
        if (earlier.text, earlier.images) != (said.text, said.images) or not same_files:
            raise InvalidInput("This request id was used for another message. Give each message an id of its own.")
        is_last = earlier.turn == self.journal.session.turns
        if not is_last and not any(
            entry.is_answer and not entry.interrupted for entry in self.journal.turns(earlier.turn, earlier.turn)
        ):
            raise InvalidInput("A later message closed this request's turn unanswered. Send it with a new id.")

    def lacks_options(self) -> bool:
        return bool(missing_options(self._in_last_turn()))

    def check_answer(self, waiting: Sequence[Waiting]) -> None:
        if theirs := next((each.card for each in waiting if each.card.approver), None):
            raise not_yours(theirs)
        if not any(each.card.reason == "question" for each in waiting):
            raise InvalidDecision("No tool is waiting for an answer. For an approval, pass decisions.")
        check_options(self._in_last_turn())

    def checked_decisions(self, given: object, waiting: Sequence[Waiting]) -> list[tuple[Waiting, Decision]]:
        run = self._in_last_turn()
        check_options(run)
        return decisions_on(run, given, waiting)

    def after_withdrawals(self, given: object) -> object:
        """Take back the approved calls that these decisions withdraw. Returns the rest, or None if that was all."""
        try:
            decisions = read_decisions(given, self._run.user_id)
        except InvalidDecision:  # It is refused later, unless it answers a tool's question.
            return given
        rest = withdraw_approved(self._run, decisions)
        return given if len(rest) == len(decisions) else rest or None

    def _in_last_turn(self) -> Run:
        last = self.journal.session.turns
        return self._run.after(self._run.update(self.journal.turns(last, last, messages_only=True)))
