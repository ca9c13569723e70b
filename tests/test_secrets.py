import pytest

from turnkeeper import ConfigError, Hooks, Stop
from turnkeeper.common.environment import redact
from turnkeeper.common.text import one_line

KEY = "sk-0123456789abcdefghijklmnopq"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at postgresql://ada:12/p@ss@db:5432/x now", "at postgresql://ada:***@db:5432/x now"),
        ("smtp://ada@example.org:pa:ss@mail", "smtp://ada@example.org:***@mail"),
        ("https://ada:pa/ss@proxy", "https://ada:***@proxy"),
        ("postgresql://ada:hunt…", "postgresql://ada:***…"),
        ("host=db password = 'two \\' words' user=ada", "host=db password = *** user=ada"),
        ("http://localhost:8080/@ada", "http://localhost:8080/@ada"),
        (f"input_value='{KEY[:12]}...{KEY[-12:]}'", "input_value='***...***'"),
        ("Wait... what…", "Wait... what…"),
    ],
)
def test_secrets_are_hidden_and_the_rest_is_left(text, shown):
    assert redact(text, {"SHOP_KEY": KEY}) == shown


def test_a_secret_that_was_cut_is_still_hidden():
    for limit in range(11, 40):
        assert KEY[:6] not in redact(one_line(f"bad {KEY} given", limit), {"SHOP_KEY": KEY})


def test_a_secret_that_holds_another_is_hidden_whole():
    assert redact(KEY, {"SHORT_KEY": KEY[:10], "LONG_KEY": KEY}) == "***"


@pytest.mark.parametrize(
    "address",
    [
        "host=db user=ada password=hunter2",
        "user=ada password = hunter2://x",
        "Server=db;Pwd=hunter2",
        "dbname=shop",
        "ada:hunter2@db/shop",
        "postgresql:/ada:hunter2@db/shop",
    ],
)
def test_a_servers_address_is_not_taken_for_a_files_name(make_agent, tmp_path, address):
    with pytest.raises(ConfigError, match="postgresql://user") as raised:
        make_agent(db=address)
    assert "hunter2" not in str(raised.value) and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "value", "hidden"),
    [
        ("KEYCLOAK_REALM", "customers-eu-2", False),
        ("KEYBOARD_LAYOUT", "us-international", False),
        ("TURNKEY_PLAN", "Gold Support", False),
        ("KEY_ACCOUNT_MANAGER", "Jane Okafor", False),
        ("JIRA_PROJECT_KEY", "PLATFORM", False),
        ("SORT_KEY", "created_at", False),
        ("STRIPE_PUBLISHABLE_KEY", "pk_live_51Hx9ab", False),
        ("SSH_KEY_PATH", "/home/ada/.ssh/id_ed25519", False),
        ("OAUTH_TOKEN_URL", "https://login.example.org/token", False),
        ("TOKENIZER", "bert-base-uncased", False),
        ("OPENAI_API_KEY", "opensesame", True),
        ("OPENAIKEY", KEY, True),
        ("SHOP_KEY_2", "hunter2hunter2", True),
        ("SHOP_KEY", "qWeRtYzXcVbN", True),
        ("ENCRYPTION_KEY", "correct horse battery", True),
        ("PGPASSWORD", "opensesame", True),
        ("SMTP_PASS", "opensesame", True),
        ("githubToken", "opensesame", True),
        ("PUBLIC_SITE_PASSWORD", "opensesame", True),
        ("SECRET_HOOK_URL", "https://hooks.example.org/T0/B1", True),
    ],
)
def test_a_reply_hides_secrets_and_shows_public_values(make_agent, monkeypatch, name, value, hidden):
    class Refer(Hooks):
        def on_message(self, text, ctx):
            raise Stop(f"See {value}.")

    monkeypatch.setenv(name, value)
    assert make_agent(hooks=[Refer()]).send("Hi").reply == f"See {'***' if hidden else value}."
