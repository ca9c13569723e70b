from turnkeeper.calls.context import ToolContext, services
from turnkeeper.calls.tool import tool


@tool(approval="always", offered=lambda settings: settings.smtp_url)
def send_email(to: str, subject: str, body: str, ctx: ToolContext) -> str:
    """Send an email.

    Args:
        to: Addresses, comma-separated.
    """
    from turnkeeper.integrations.mail import compose, read_account, send

    settings = services(ctx).settings
    account = read_account(settings.smtp_url)
    sender = settings.email_from or (account.user if "@" in account.user else None)
    mail = compose(sender, to, subject, body, ctx.idempotency_key)
    send(mail, account)
    return f"The email was sent to {', '.join(recipient.address for recipient in mail.recipients)}."
