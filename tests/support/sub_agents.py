"""A desk that hands refunds to a clerk."""

from turnkeeper import ToolContext, tool
from turnkeeper.testing import call

APPROVE = [{"type": "approve"}]
DELEGATE = call("clerk", message="Refund order 7")
REFUND = call("refund", amount=5)


@tool(approval=True)
def refund(amount: int, ctx: ToolContext) -> str:
    """Refund an amount."""
    ctx.deps.append((ctx.user_id, amount))
    return f"Refunded {amount}."


def as_clerk(agent):
    return agent.as_tool(name="clerk", description="Handles refunds.")


def echo(request):
    return request.messages[-1].content


def make_desk(make_agent, *clerk_replies, replies=(DELEGATE, echo), tools=(refund,), **options):
    """The desk repeats the clerk's reply. `desk.paid` lists the refunds made."""
    clerk, paid = make_agent(*clerk_replies, tools=tools, db="clerk.db"), []
    desk = make_agent(*replies, tools=[as_clerk(clerk)], deps=paid, **options)
    desk.clerk, desk.paid = clerk, paid
    return desk


def count_sessions(agent):
    return agent.setup.store.db.query("SELECT count(*) FROM sessions")[0][0]
