"""What a turn may spend, in tokens and in rounds."""

from dataclasses import astuple
from operator import add

from turnkeeper.errors import InvalidInput, Stop
from turnkeeper.results import Usage
from turnkeeper.runtime.caller import Caller
from turnkeeper.runtime.run import Run
from turnkeeper.storage.children import delegation_key
from turnkeeper.storage.entries import usage_of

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
    run.hooks.request(_sum(run.caller.spent, usage))
    if limit is not None and usage.input_tokens + usage.output_tokens >= limit:
        raise Stop(_OVER_BUDGET.format(limit))


def sub_agent_caller(run: Run, call_id: str) -> Caller:
    """Carries the turn's budget into the sub-agent of this call, which counts its own usage."""
    used = usage_of([e for e in run.journal.turns(run.turn, run.turn) if e.key != delegation_key(call_id)])
    limit = _limit(run)
    left = None if limit is None else max(limit - used.input_tokens - used.output_tokens, 0)
    return Caller(loop=run.caller.loop, spent=_sum(run.caller.spent, used), tokens_left=left)


def _limit(run: Run) -> int | None:
    return min((n for n in (run.settings.max_turn_tokens, run.caller.tokens_left) if n is not None), default=None)


def _sum(one: Usage, other: Usage) -> Usage:
    return Usage(*map(add, astuple(one), astuple(other)))


def checked_rounds(rounds: object) -> int:
    """0 if none was given."""
    if rounds is None:
        return 0
    if isinstance(rounds, bool) or not isinstance(rounds, int) or not 0 < rounds < 2**30:
        raise InvalidInput(f"max_rounds is {rounds!r}. Give a whole number from 1.")
    return rounds
