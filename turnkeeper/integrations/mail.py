"""Writing an email in which no text can become a header or a recipient, and sending it over SMTP."""

import re
import smtplib
import ssl
import uuid
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formataddr, formatdate
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

from turnkeeper.common.text import one_line, storable
from turnkeeper.errors import ConfigError, InvalidInput, OutcomeUnknown, TurnkeeperError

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
_PORTS = {"smtp": 587, "smtps": 465}
_TIMEOUT_SECONDS = 30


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


class NotSent(TurnkeeperError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"Nothing was sent. {cause}")


@dataclass(frozen=True)
class Account:
    scheme: str
    host: str
    port: int
    user: str
    password: str = field(repr=False)


def read_account(url: str | None) -> Account:
    if not url:
        raise ConfigError("Sending email is not set up. Set AGENT_SMTP_URL and AGENT_EMAIL_FROM.")
    with suppress(ValueError):  # Its message can quote the password.
        parts = urlsplit(url)
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        leftover = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme in _PORTS and parts.hostname and not leftover and (user + password).isascii():
            return Account(parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme], user, password)
    raise ConfigError(
        "AGENT_SMTP_URL is not valid. Write it as smtp://host:587 or smtps://host:465, with user:password@ before "
        "the host. Both must be ASCII, with / ? # % written as %2F %3F %23 %25."
    )


def send(mail: Mail, account: Account) -> None:
    """To every recipient or to none. Raises `NotSent` where that is certain, else `OutcomeUnknown`."""
    if mail.sender is None:
        raise ConfigError("The email has no sender. Set AGENT_EMAIL_FROM to your address.")
    try:
        with closing(_connect(account, mail.sender.address.partition("@")[2])) as server:
            _log_in(server, account)
            _check(server.mail(mail.sender.address), f"the sender {mail.sender.address}", account)
            for recipient in mail.recipients:
                _check(server.rcpt(recipient.address), f"the recipient {recipient.address}", account)
            _check(_hand_over(server, mail), "the message", account)
            with suppress(OSError):  # The message is taken, whatever happens now.
                server.quit()
    except ssl.SSLCertVerificationError as error:
        raise NotSent(f"The certificate of {account.host} is not trusted ({error.verify_message}).") from None
    except OSError as error:
        raise NotSent(
            f"The connection to {account.host}:{account.port} failed ({_shown(str(error), account)}). "
            "Check AGENT_SMTP_URL; port 465 needs smtps://."
        ) from None


def _connect(account: Account, own_name: str) -> smtplib.SMTP:
    if account.scheme == "smtps":
        context = ssl.create_default_context()
        return smtplib.SMTP_SSL(account.host, account.port, own_name, timeout=_TIMEOUT_SECONDS, context=context)
    return smtplib.SMTP(account.host, account.port, own_name, timeout=_TIMEOUT_SECONDS)


def _log_in(server: smtplib.SMTP, account: Account) -> None:
    server.ehlo_or_helo_if_needed()
    if account.scheme == "smtp" and server.has_extn("starttls"):
        server.starttls(context=ssl.create_default_context())
        server.ehlo_or_helo_if_needed()
    if not account.user:
        return
    if not isinstance(server.sock, ssl.SSLSocket) and not _on_this_machine(server):
        raise NotSent(f"{account.host} offers no encryption, so the password was withheld. Use smtps:// or port 587.")
    try:
        server.login(account.user, account.password)
    except smtplib.SMTPAuthenticationError as error:  # The server's own words may repeat what it was sent.
        raise NotSent(
            f"{account.host} refused the login ({error.smtp_code}). Check the user and password in AGENT_SMTP_URL."
        ) from None


def _on_this_machine(server: smtplib.SMTP) -> bool:
    return server.sock is not None and ip_address(server.sock.getpeername()[0]).is_loopback


def _hand_over(server: smtplib.SMTP, mail: Mail) -> tuple[int, bytes]:
    try:
        reply = server.data(mail.message.as_bytes())
    except smtplib.SMTPDataError as error:  # Raised before any of the message has gone out.
        raise NotSent(f"The server refused to take a message ({error.smtp_code}).") from None
    except OSError:
        raise OutcomeUnknown("The connection broke before the mail server confirmed the message.") from None
    if not 200 <= reply[0] < 600:
        raise OutcomeUnknown("The mail server's answer to the message cannot be read.")
    return reply


def _check(reply: tuple[int, bytes], subject: str, account: Account) -> None:
    code, text = reply
    if not 200 <= code < 300:
        raise NotSent(f"{account.host} refused {subject}: {code} {_shown(text.decode(errors='replace'), account)}")


def _shown(text: str, account: Account) -> str:
    return one_line(text.replace(account.password, "***") if account.password else text, 200)
