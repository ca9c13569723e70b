import re
import tempfile
import uuid
from pathlib import Path

from turnkeeper.calls.context import ToolContext, services
from turnkeeper.calls.tool import tool
from turnkeeper.errors import ConfigError


@tool(idempotent=True, side_effects=True, offered=lambda settings: settings.drafts_dir)
def draft_email(to: str, subject: str, body: str, ctx: ToolContext) -> str:
    """Save an email as a draft, unsent.

    Args:
        to: Addresses, or "" if unknown.
    """
    from turnkeeper.integrations.mail import compose

    settings = services(ctx).settings
    if not settings.drafts_dir:
        raise ConfigError("Drafts are not set up. Set AGENT_DRAFTS_DIR to a folder for them.")
    key = ctx.idempotency_key or str(uuid.uuid4())
    message = compose(settings.email_from, to, subject, body, key, draft=True).message
    folder = Path(settings.drafts_dir).expanduser()
    # Named by the key, so that a second attempt at the call replaces the first one's file.
    title = "-".join(re.findall(r"\w+", subject.lower()))[:40] or "draft"
    path = folder / f"{title}-{key[:8]}.eml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".", delete=False) as file:
            file.write(message.as_bytes())
        Path(file.name).replace(path)
    except OSError as error:
        raise ConfigError(f"Cannot write in {folder} ({error.strerror}). Set AGENT_DRAFTS_DIR to a folder.") from None
    ctx.files[f"{title}.md"] = "\n".join([f"To: {to}"] * bool(to) + [f"Subject: {subject}", "", body])
    return f"The draft is saved as {path}. It has not been sent."
