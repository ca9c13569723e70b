"""An approver's queue, and who a request's decisions come from. A role opens its waiting calls and nothing else."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import Query
from starlette.concurrency import run_in_threadpool

from turnkeeper.calls.decisions import Decision
from turnkeeper.errors import InvalidDecision
from turnkeeper.results import Event, Pending, TextDelta, Turn
from turnkeeper.server import bodies
from turnkeeper.server.error_responses import Refusal
from turnkeeper.server.service import Visit, Visiting, guarded_router

router = guarded_router("approvals")


@router.get("/approvals")
async def list_approvals(
    visit: Visiting,
    approver: Annotated[str | None, Query(description="Only this role's.")] = None,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> bodies.Queue:
    """The calls that wait for one of the caller's roles, across users, oldest first. A back end sees every role's."""
    roles, own_user = await visit.roles(), visit.client.own_user
    if own_user is not None and not (approver in roles if approver else roles):
        raise Refusal(403, "forbidden", "This needs an approver's role, which your key or sign-in does not carry.")
    sessions = await run_in_threadpool(
        visit.agent.sessions.waiting,
        approver=approver or (None if own_user is None else roles),
        limit=limit,
        offset=offset,
        except_user=own_user,
    )
    return bodies.Queue.model_validate({"sessions": sessions})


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
        if owner is None or owner == own_user or {named_user, visit.queried_user} - {None, owner}:
            return None
        calls = [call for call in sessions.get(session_id, user_id=owner, last=0).pending if call.approver in roles]
        return Review(visit, session_id, owner, calls) if calls else None

    review = await run_in_threadpool(find)
    withdraws = any(each.type == "withdraw" for each in decisions or ())
    for_the_user = review and own_user is None and decisions is not None and (withdraws or not review.covers(decisions))
    return None if for_the_user else review


async def allowed_decisions(visit: Visit, decisions: Sequence[Decision]) -> list[dict[str, Any]]:
    """As the session's user's. A body has no say in who decided."""
    if any(decision.type == "edit" for decision in decisions):
        await visit.require("edit")
    return [decision.model_dump(exclude={"by"}) for decision in decisions]
