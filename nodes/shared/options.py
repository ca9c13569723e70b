"""What a turn may spend, and the options that it was sent with, which hold however long it is paused.

Its user message keeps the options that can be stored. The others have to be passed again.
"""

from typing import Any

from turnkeeper.caller import Caller
from turnkeeper.errors import InvalidInput, Stop
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import awaits_reply
from turnkeeper.results import Usage
from turnkeeper.storage.children import delegation_key
from turnkeeper.storage.entries import drop_empty, usage_of
from turnkeeper.storage.journal import text_key


def options_to_keep(run: Run) -> tuple[dict[str, Any], list[str]]:
    """Data for the message that opens a turn, and the texts to store with it. True stands for an object."""
    model, prompt = run.given("model"), run.given("system_prompt")
    texts = [prompt] if prompt and isinstance(prompt, str) else []
    options = {
        "model": model if isinstance(model, str) else bool(model),
        "system_prompt": text_key(texts[0]) if texts else bool(prompt),
        "output": bool(run.caller.output),
    }
    rounds = checked_rounds(run.given("max_rounds") or None)
    return {"max_rounds": rounds, "deps": run.given("deps") is not None, "options": drop_empty(options)}, texts


def missing_options(run: Run) -> list[str]:
    """Those that the open turn was sent with, that were not stored, and that this run was not given."""
    if not run.sent_with or not awaits_reply(run.state) or run.journal.session.parent:  # Its parent was checked.
        return []
    at_hand = {
        "deps": run.given("deps") is not None,
        "output": bool(run.caller.output),
        "model": bool(run.option("model")),
        "system_prompt": bool(run.option("system_prompt")),
    }
    return [name for name, found in at_hand.items() if name in run.sent_with and not found]


def check_options(run: Run) -> None:
    if missing := " and ".join(missing_options(run)):
        raise InvalidInput(
            f"This turn was sent with its own {missing}, which the session does not keep. "
            f"Pass {missing} again to resume it. Nothing was changed, and any call that waited still waits."
        )


_OVER_BUDGET = "I stopped before finishing, because this turn reached its limit of {:,} tokens."


def usage_so_far(run: Run) -> Usage:
    """From the journal, so that it holds through an approval or a restart."""
    return usage_of(run.journal.turns(run.turn, run.turn))


def admit_request(run: Run, purpose: str) -> None:
    """Raises Stop if the request is not to be made."""
    # A summary follows the reply, and without it every later turn would cost more.
    limit = None if purpose == "summary" else _limit(run)
    if limit is None and "on_request" not in run.setup.hooks:
        return
    usage = usage_so_far(run)
    run.hooks.request(run.caller.spent + usage)
    if limit is not None and usage.input_tokens + usage.output_tokens >= limit:
        raise Stop(_OVER_BUDGET.format(limit))


def sub_agent_caller(run: Run, call_id: str) -> Caller:
    """Carries the turn's budget into the sub-agent of this call, which counts its own usage."""
    used = usage_of([e for e in run.journal.turns(run.turn, run.turn) if e.key != delegation_key(call_id)])
    limit = _limit(run)
    left = None if limit is None else max(limit - used.input_tokens - used.output_tokens, 0)
    if left:  # Sub-agents that run side by side share it.
        left //= sum(bool(row.attempts and not (row.outcome or row.paused)) for row in run.ledger.read().values()) or 1
    return Caller(loop=run.caller.loop, spent=run.caller.spent + used, tokens_left=left)


def _limit(run: Run) -> int | None:
    return min((n for n in (run.settings.max_turn_tokens, run.caller.tokens_left) if n is not None), default=None)


def checked_rounds(rounds: object) -> int:
    """0 if none was given."""
    if rounds is None:
        return 0
    if isinstance(rounds, bool) or not isinstance(rounds, int) or not 0 < rounds < 2**30:
        raise InvalidInput(f"max_rounds is {rounds!r}. Give a whole number from 1.")
    return rounds
