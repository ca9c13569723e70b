from turnkeeper.calls.context import ToolContext, services
from turnkeeper.calls.tool import tool


@tool(idempotent=True, side_effects=True)
def remember(fact: str, ctx: ToolContext) -> str:
    """Save a fact that the user asks you to remember."""
    services(ctx).profiles.add(fact, user_id=ctx.user_id)
    return "Saved."
