from turnkeeper.calls.context import ToolContext, services
from turnkeeper.calls.tool import tool


@tool(idempotent=True)
def get_user_profile(ctx: ToolContext) -> str:
    """Read the user's saved preferences, schedule and facts."""
    facts = services(ctx).profiles.get(user_id=ctx.user_id)
    return "\n".join(["Saved about the user:", *(f"- {fact}" for fact in facts)]) if facts else "Nothing is saved yet."
