"""Writing an email in which no text can become a header or a recipient."""

import re
import uuid
from dataclasses import dataclass
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formataddr, formatdate

from turnkeeper.common.text import one_line, storable
from turnkeeper.errors import ConfigError, InvalidInput

MAX_RECIPIENTS = 50
MAX_SUBJECT_CHARS = 500
_ADDRESS = r"[A-Za-z0-9#$&'*+/=^_`{}~.-]{1,64}@[A-Za-z0-9](?:[A-Za-z0-9.-]{0,251}[A-Za-z0-9])?"
_MAILBOX = re.compile(
    rf'\s*+(?:(?:"(?P<quoted>[^"]{{0,100}})" *|(?P<name>[^"<>@,;]{{0,100}}))'
    rf"<(?P<inner>{_ADDRESS})>|(?P<bare>{_ADDRESS}))"
    r"\s*+(?:[,;，；、]\s*+|\Z)"
)
# Headers are encoded here. Parsing or refolding them would decode text such as `=?utf-8?q?=0A?=` into a line break.
_POLICY = SMTP.clone(refold_source="none", cte_type="7bit")


@dataclass(frozen=True)
class Mailbox:
    name: str
    address: str

    def __str__(self) -> str:
        return formataddr((self.name, self.address))


@dataclass(frozen=True)
class Mail:
    sender: Mailbox | None
    recipients: list[Mailbox]
    message: EmailMessage


def compose(sender: str | None, to: str, subject: str, body: str, key: str, *, draft: bool = False) -> Mail:
    """The same `key` gives the same Message-ID, by which mail systems can tell a repeat."""
    senders, recipients = _mailboxes(sender or ""), _mailboxes(to)
    if sender and len(senders) != 1:
        raise ConfigError("AGENT_EMAIL_FROM is not one address. Write it as ada@example.com or Ada <ada@example.com>.")
    unaddressed = draft and not to.strip()
    if not unaddressed and not 0 < len(recipients) <= MAX_RECIPIENTS:
        raise InvalidInput(
            f"to is {one_line(repr(to), 80)}. Give 1 to {MAX_RECIPIENTS} email addresses, with commas between them. "
            "Ask the user for an address that you do not know."
        )
    subject = re.sub(r"[\s\x00-\x1f\x7f]+", " ", storable(subject)).strip()
    if len(subject) > MAX_SUBJECT_CHARS:
        raise InvalidInput(f"The subject is longer than {MAX_SUBJECT_CHARS} characters. Shorten it.")
    message = EmailMessage(_POLICY)
    if senders:
        message.set_raw("From", str(senders[0]))
    if draft:
        message.set_raw("X-Unsent", "1")  # Mail programs then open the file for editing.
    if recipients:
        message.set_raw("To", ",\n ".join(map(str, recipients)))
    plain = subject.isascii() and "=?" not in subject
    message.set_raw("Subject", subject if plain else Header(subject, "utf-8", header_name="Subject").encode())
    message.set_raw("Date", formatdate(localtime=True))
    domain = senders[0].address.partition("@")[2] if senders else "turnkeeper.invalid"
    message.set_raw("Message-ID", f"<{key or uuid.uuid4()}@{domain}>")
    message.set_content(storable(body))
    return Mail(senders[0] if senders else None, recipients, message)


def _mailboxes(text: str) -> list[Mailbox]:
    """Empty unless all of the text is mailboxes. The standard parser makes a guess at what it cannot read."""
    found: list[Mailbox] = []
    place = 0
    while place < len(text):
        match = _MAILBOX.match(text, place)
        if match is None:
            return []
        name = (match["quoted"] or match["name"] or "").strip()
        if not name.isprintable() or "=?" in name:
            return []
        found.append(Mailbox(name, match["inner"] or match["bare"]))
        place = match.end()
    return found
