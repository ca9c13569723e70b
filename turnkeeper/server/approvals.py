"""An approver's queue, and who a request's decisions come from. A role opens its waiting calls and nothing else."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from anyio import from_thread
from fastapi import Query
from starlette.concurrency import run_in_threadpool

from turnkeeper.calls.decisions import Decision
from turnkeeper.errors import InvalidDecision
from turnkeeper.results import Event, Pending, TextDelta, Turn
from turnkeeper.server import bodies
from turnkeeper.server.error_responses import Refusal
from turnkeeper.server.service import Visit, Visiting, guarded_router

Approver = Annotated[str | None, Query(description="Only this role's.")]
_PAST = {"approve": "approved", "edit": "edited and approved", "reject": "rejected", "withdraw": "withdrawn"}

router = guarded_router("approvals")


@router.get("/approvals")
async def list_approvals(
    visit: Visiting,
    approver: Approver = None,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> bodies.Queue:
    """The calls that wait for one of the caller's roles, across users, oldest first. A back end sees every role's."""
    sessions = await run_in_threadpool(
        visit.agent.sessions.waiting,
        approver=await _queued_roles(visit, approver),
        limit=limit,
        offset=offset,
        except_user=visit.client.own_user,
    )
    return bodies.Queue.model_validate({"sessions": sessions})


@router.get("/approvals/count")
async def count_approvals(visit: Visiting, approver: Approver = None) -> bodies.QueueLength:
    """The length of the whole queue."""
    roles, count = await _queued_roles(visit, approver), visit.agent.sessions.count_waiting
    return bodies.QueueLength(count=await run_in_threadpool(count, approver=roles, except_user=visit.client.own_user))


@router.get("/sessions/{session_id:path}/decision")
def get_decision(
    session_id: str, call_id: Annotated[str, Query(alias="callId")], visit: Visiting
) -> bodies.CallDecision:
    """Who decided a call of the caller's queue, and what has come of it."""
    roles, sessions = from_thread.run(_queued_roles, visit, None), visit.agent.sessions
    owner = sessions.owner(session_id)
    if owner is not None and owner != visit.client.own_user:
        pending = sessions.get(session_id, user_id=owner, last=0).pending
        if any(call.id == call_id and _is_for(roles, call.approver) for call in pending):
            return bodies.CallDecision(decided=None)
        decided = sessions.decision(session_id, call_id, user_id=owner)
        if decided and _is_for(roles, decided.approver):
            by_caller = decided.by == visit.client.signature
            return bodies.CallDecision.model_validate({"decided": vars(decided) | {"by_caller": by_caller}})
    raise _nothing_waits()


async def _queued_roles(visit: Visit, approver: str | None) -> set[str] | None:
    """Whose calls the caller's queue holds. None: every role's."""
    if visit.client.own_user is None:
        return {approver} if approver else None
    roles = await visit.roles()
    if not (approver in roles if approver else roles):
        raise Refusal(403, "forbidden", "This needs an approver's role, which your key or sign-in does not carry.")
    return {approver} if approver else roles


def _is_for(roles: set[str] | None, approver: str | None) -> bool:
    return approver is not None and (roles is None or approver in roles)


def _nothing_waits() -> Refusal:
    """The same whether or not the session exists, which a role gives no right to know."""
    message = "No such call waits for your role. It may have been decided or withdrawn, or its session deleted."
    return Refusal(404, "session_not_found", f"{message} Read the queue again.")


@dataclass(frozen=True)
class Review:
    """Another user's calls that are the caller's to decide."""

    visit: Visit
    session_id: str
    user_id: str
    calls: list[Pending]

    async def decide(self, decisions: Sequence[Decision]) -> AsyncGenerator[Event | Turn, None]:
        """The turn goes on as its user's. Each decision is tied to the call as it was when the role was checked."""
        await self.visit.require("approve")
        calls = {call.id: call for call in self.calls}
        ids = [each.call_id or in_order for each, in_order in zip(decisions, calls, strict=False)]
        if not self.covers(decisions):
            waiting = ", ".join(f"{call.name} ({call.id})" for call in self.calls)
            raise InvalidDecision(f"Give one decision for each call that waits for your role, in order: {waiting}.")
        given = [
            each
            | {"call_id": call_id, "by_position": each["call_id"] is None, "by": self.visit.client.signature}
            | ({"args": calls[call_id].args} if each["args"] is None else {})
            for each, call_id in zip(await allowed_decisions(self.visit, decisions), ids, strict=True)
        ]
        return self._resumed(given, await self.visit.deps(self.user_id))

    def covers(self, decisions: Sequence[Decision]) -> bool:
        named = {each.call_id for each in decisions}
        counted = len(decisions) == len(self.calls) or (0 < len(decisions) < len(self.calls) and None not in named)
        return counted and named - {None} <= {call.id for call in self.calls}

    async def _resumed(self, decisions: list[dict[str, Any]], deps: Any) -> AsyncGenerator[Event | Turn, None]:
        turn = await self.visit.agent.aresume(self.session_id, user_id=self.user_id, decisions=decisions, deps=deps)
        if self.visit.client.own_user is not None:
            turn = self._for_the_approver(turn)
        if turn.reply:
            yield TextDelta(turn.reply)
        yield turn

    def _for_the_approver(self, turn: Turn) -> Turn:
        """An approver sees only their own calls. The reply, files and other calls may hold the user's private data."""
        ids, roles = {call.tool_call_id for call in self.calls}, {call.approver for call in self.calls}
        calls = [call for call in turn.calls if call.id in ids]
        pending = [call for call in turn.pending if call.approver in roles]
        reply = "" if pending else "Your decision is recorded."
        return replace(turn, reply=reply, calls=calls, pending=pending, files=[])


async def review_of(
    visit: Visit, session_id: str, named_user: str | None, decisions: Sequence[Decision] | None = None
) -> Review | None:
    """None if the caller acts as the session's user, which is all that one without a fitting role can do."""
    if not (roles := await visit.roles()):
        return None
    sessions, own_user = visit.agent.sessions, visit.client.own_user

    def find() -> Review | None:
        owner = sessions.owner(session_id)
        if owner is not None and owner != own_user and {named_user, visit.queried_user} <= {None, owner}:
            calls = [call for call in sessions.get(session_id, user_id=owner, last=0).pending if call.approver in roles]
            if calls:
                return Review(visit, session_id, owner, calls)
            named = decisions[0].call_id if decisions else None
            if named and (decided := sessions.decision(session_id, named, user_id=owner)) and decided.approver in roles:
                raise InvalidDecision(f"This call was already {_PAST[decided.type]} by {decided.by}.")
        if own_user is not None and owner != own_user:
            raise _nothing_waits()
        return None

    review = await run_in_threadpool(find)
    withdraws = any(each.type == "withdraw" for each in decisions or ())
    for_the_user = review and own_user is None and decisions is not None and (withdraws or not review.covers(decisions))
    return None if for_the_user else review


async def allowed_decisions(visit: Visit, decisions: Sequence[Decision]) -> list[dict[str, Any]]:
    """As the session's user's. A body has no say in who decided."""
    if any(decision.type == "edit" for decision in decisions):
        await visit.require("edit")
    return [decision.model_dump(exclude={"by"}) for decision in decisions]
