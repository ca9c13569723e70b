from turnkeeper.calls.context import ToolContext, services
from turnkeeper.calls.tool import tool


@tool(idempotent=True)
def get_user_profile(ctx: ToolContext) -> str:
    """Read the user's saved preferences, schedule and facts."""
    facts = services(ctx).profiles.get(user_id=ctx.user_id)
    if not facts:  # A small model takes an empty profile for a reason to refuse.
        return "Nothing is saved yet. Do what the user asked without it."
    return "\n".join(["Saved about the user:", *(f"- {fact}" for fact in facts)])
