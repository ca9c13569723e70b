import random
import socket
import ssl
from email import message_from_bytes, policy

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from support.ports import free_port
from turnkeeper import ToolContext, tool
from turnkeeper.calls.context import Services
from turnkeeper.integrations import mail as mail_module
from turnkeeper.settings import Settings
from turnkeeper.testing import call
from turnkeeper.tools import draft_email, send_email

APPROVE = [{"type": "approve"}]
MAIL = {"to": '"Lee, Bo" <bo@example.com>，李雷 <li@example.com>', "subject": "预算 plan", "body": "你好\n.\nBye"}
LOGIN = "ada:pass%2Fw0rd@"

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:aiosmtpd", "ignore::DeprecationWarning:aiosmtpd")


def parsed(data):
    return message_from_bytes(data, policy=policy.default)


class Inbox:
    def __init__(self):
        self.mail, self.logins, self.after_data = [], [], "250 OK"

    def log_in(self, server, session, envelope, mechanism, data):
        self.logins.append(server.transport.get_extra_info("ssl_object") is not None)
        refusal = f"535 Wrong: {data.password.decode()}"
        return (
            AuthResult(success=True)
            if data.password == b"pass/w0rd"
            else AuthResult(success=False, message=refusal, handled=False)
        )

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return "550 No such user" if address.startswith("nobody") else "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mail.append(envelope)
        if self.after_data is None:
            server.transport.abort()
        return self.after_data or "250 OK"


@pytest.fixture
def mail_server(tmp_path, monkeypatch):
    controllers = []

    def start(security="none", trusted=True, name="127.0.0.1"):
        inbox, authority, context = Inbox(), trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(name).configure_cert(context)
        if trusted:
            authority.cert_pem.write_to_path(tmp_path / "ca.pem")
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        tls = {"none": {}, "starttls": {"tls_context": context}, "smtps": {"ssl_context": context}}[security]
        options = {"authenticator": inbox.log_in, "auth_require_tls": False, "server_hostname": "test"}
        controllers.append(Controller(inbox, "127.0.0.1", free_port(), **options, **tls))
        controllers[-1].start()
        inbox.url = f"{'smtps' if security == 'smtps' else 'smtp'}://{LOGIN}127.0.0.1:{controllers[-1].port}"
        return inbox

    yield start
    for controller in controllers:
        controller.stop()


@pytest.fixture
def approved(make_agent):
    def send(url, **changes):
        options = {"smtp_url": url, "email_from": "Ada <ada@example.com>", "approval": {"send_email": False}}
        send.agent = make_agent(
            call("send_email", **MAIL | changes), "Done.", tools=[tool(send_email, offered=bool)], **options
        )
        assert send.agent.send("Send it.", session_id="s").status == "needs_approval"
        return send.agent.resume("s", decisions=APPROVE)

    return send


def test_a_draft_is_an_eml_file_inside_the_folder(run_tool, tmp_path):
    result = run_tool(draft_email, MAIL | {"subject": "../预算"}, drafts_dir="drafts")
    [file] = (tmp_path / "drafts").iterdir()
    message = parsed(file.read_bytes())
    assert file.suffix == ".eml" and file.name in result.result
    assert [each.display_name for each in message["To"].addresses] == ["Lee, Bo", "李雷"]
    assert (message["Subject"], message.get_content().splitlines()) == ("../预算", ["你好", ".", "Bye"])


def test_any_subject_stays_text_and_a_repeat_makes_no_second_draft(tmp_path):
    pieces = [
        "\r\nBcc: x@example.com",
        "\n\n",
        "=?utf-8?q?=0ABcc:_x@example.com?=",
        "预算",
        "x" * 90,
        " ",
        '"',
        "\u2028",
    ]
    chance = random.Random(0)
    for number in range(100):
        folder, subject = tmp_path / str(number), "".join(chance.choices(pieces, k=chance.randrange(5)))
        context = ToolContext(idempotency_key="key", _services=Services(Settings(drafts_dir=str(folder)), None, None))
        for _ in range(2):
            draft_email("", subject, "Body", context)
        [file] = folder.iterdir()
        message = parsed(file.read_bytes())
        assert message["Subject"] == " ".join(subject.split())
        assert "Bcc" not in message and message.get_content().strip() == "Body"


@pytest.mark.parametrize(
    "to",
    [
        "Bo",
        "a@example.com\r\nBcc: b@example.com",
        "a@example.com <b@example.com>",
        "a@example.com b@example.com",
        '"A\nBcc: b@example.com" <a@example.com>',
        "=?utf-8?q?=0A?= <a@example.com>",
        "=?utf-8?q?b=40example.com=2Ca?=@example.com",
        "a@example.com," * 51,
    ],
)
def test_recipients_are_never_guessed(run_tool, tmp_path, to):
    result = run_tool(draft_email, MAIL | {"to": to}, drafts_dir="drafts")
    assert result.status == "error" and "email addresses" in result.result
    assert not (tmp_path / "drafts").exists()


@pytest.mark.parametrize("security", ["none", "starttls", "smtps"])
def test_an_approved_email_arrives_once(mail_server, approved, security):
    inbox = mail_server(security)
    assert approved(inbox.url).calls[0].result == "The email was sent to bo@example.com, li@example.com."
    [envelope] = inbox.mail
    message = parsed(envelope.content)
    assert (envelope.mail_from, envelope.rcpt_tos) == ("ada@example.com", ["bo@example.com", "li@example.com"])
    assert (message["Subject"], message.get_content().splitlines()) == ("预算 plan", ["你好", ".", "Bye"])
    assert inbox.logins == [security != "none"]


@pytest.mark.parametrize("security", ["starttls", "smtps"])
@pytest.mark.parametrize("fault", [{"trusted": False}, {"name": "other.example.com"}])
def test_a_bad_certificate_gets_no_password(mail_server, approved, security, fault):
    inbox = mail_server(security, **fault)
    assert "is not trusted" in approved(inbox.url).calls[0].result
    assert not inbox.logins and not inbox.mail


def test_a_password_never_leaves_the_machine_in_clear(mail_server, approved, monkeypatch):
    inbox, is_local = mail_server(), mail_module._on_this_machine

    def seen_as_remote(server):
        with monkeypatch.context() as patch:
            patch.setattr(socket.socket, "getpeername", lambda _: ("192.0.2.1", 25))
            return is_local(server)

    monkeypatch.setattr(mail_module, "_on_this_machine", seen_as_remote)
    assert "offers no encryption" in approved(inbox.url).calls[0].result
    assert not inbox.logins and not inbox.mail


def test_a_connection_lost_after_the_message_asks_before_sending_again(mail_server, approved):
    inbox = mail_server()
    inbox.after_data = None
    (repeat,) = approved(inbox.url).pending
    assert (repeat.reason, len(inbox.mail)) == ("unknown_outcome", 1)
    inbox.after_data = "250 OK"
    assert approved.agent.resume("s", decisions=[APPROVE[0] | {"call_id": repeat.id}]).calls[0].status == "ok"
    first, second = (parsed(envelope.content)["Message-ID"] for envelope in inbox.mail)
    assert first == second


def test_a_refusal_is_a_plain_failure(mail_server, approved):
    inbox = mail_server()
    inbox.after_data = "554 Looks like spam"
    assert "Nothing was sent. 127.0.0.1 refused the message: 554" in approved(inbox.url).calls[0].result


def test_one_refused_recipient_stops_the_whole_email(mail_server, approved):
    inbox = mail_server()
    assert "nobody@example.com: 550" in approved(inbox.url, to="bo@example.com, nobody@example.com").calls[0].result
    assert not inbox.mail


@pytest.mark.parametrize("password", ["hunter2", "hunter2/x", "hunter2#x", "hunter2é", "[hunter2"])
def test_a_wrong_or_miswritten_password_is_never_shown(mail_server, approved, password):
    turn = approved(mail_server().url.replace(LOGIN, f"ada:{password}@"))
    assert turn.calls[0].status == "error" and "AGENT_SMTP_URL" in turn.calls[0].result
    assert "hunter2" not in repr(approved.agent.sessions.trace("s"))


def test_sending_without_an_account_names_the_setting(approved):
    assert "Set AGENT_SMTP_URL" in approved(None).calls[0].result
