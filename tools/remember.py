from turnkeeper.tooling.context import ToolContext, services
from turnkeeper.tooling.tool import tool


@tool(idempotent=True, side_effects=True)
def remember(fact: str, ctx: ToolContext) -> str:
    """Save one fact about the user for later conversations. Use it when they ask you to remember something."""
    services(ctx).profiles.add(fact, user_id=ctx.user_id)
    return "Saved."
