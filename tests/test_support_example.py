"""examples/support, driven over HTTP as its customers and staff would."""

import ast
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from support.guards import CARD, on_disk
from support.history import text_of
from turnkeeper.testing import RawReply, ScriptedModel, call

SOURCE = Path(__file__).parent.parent / "examples/support/shop.py"
APPROVE = {"userId": "ann", "decisions": [{"type": "approve"}]}


@pytest.fixture
def start(monkeypatch):
    """Each start is a new process's worth of the shop, on the same files."""
    monkeypatch.setenv("SHOP_SECRET", "for this test")
    agents = []

    def start(*replies):
        if agents:
            agents.pop().close()
        shop = SimpleNamespace(**runpy.run_path(str(SOURCE)), model=ScriptedModel(*replies))
        agents.append(shop.make_agent(model=shop.model))
        shop.app = shop.make_app(agents[0])
        for user in shop.ROLES:
            setattr(shop, user, TestClient(shop.app, headers={"Authorization": f"Bearer {shop.token_for(user)}"}))
        return shop

    yield start
    for agent in agents:
        agent.close()


def say(client, message, session="s"):
    return client.post("/v1/turns", json={"message": message, "sessionId": session}).json()


def test_a_large_refund_waits_for_a_supervisor_through_a_restart(start):
    shop = start(call("refund", order_id=1002, amount=300))
    assert say(shop.ann, f"Refund order 1002 to {CARD}.")["status"] == "needs_approval"
    assert CARD not in text_of(shop.model.requests[0])

    shop = start("Your money is on its way.")
    assert say(shop.ann, "Any news?")["status"] == "needs_approval"
    for client in (shop.ann, shop.bob, shop.sam):
        assert client.post("/v1/sessions/s/resume", json=APPROVE).status_code in (403, 404)
    assert shop.refunded(1002) == 0
    assert '"amount":300' in shop.maria.get("/v1/approvals").text
    assert shop.maria.post("/v1/sessions/s/resume", json=APPROVE).json()["status"] == "answered"
    assert shop.refunded(1002) == 300
    assert shop.ann.get("/v1/sessions/s").json()["messages"][-1]["content"] == "Your money is on its way."
    assert CARD not in on_disk()


def test_small_refunds_run_at_once_until_they_add_up(start):
    shop = start(call("refund", order_id=1002, amount=60), "Done.", call("refund", order_id=1002, amount=60))
    assert [say(shop.ann, "Refund 60.")["status"] for _ in range(2)] == ["answered", "needs_approval"]
    assert shop.refunded(1002) == 60


def test_a_customer_reaches_only_their_own_orders(start):
    shop = start([call("my_orders"), call("refund", order_id=1001, amount=5)], "Sorry.")
    listed, refund = say(shop.bob, "Refund 5 for order 1001.")["calls"]
    assert ("mug" in listed["result"], "kettle" in listed["result"], refund["status"]) == (True, False, "error")


def test_only_staff_can_see_the_stock(start):
    shop = start(call("stock_levels"), "No.", call("stock_levels"), "Twelve.")
    assert say(shop.ann, "How many kettles?")["calls"][0]["status"] != "ok"
    assert "stock_levels" not in [spec.name for spec in shop.model.requests[0].tools]
    assert say(shop.sam, "How many kettles?", "t")["calls"][0]["status"] == "ok"


def test_a_days_budget_is_each_users_own(start):
    shop = start(RawReply("Hello.", input_tokens=200_000), "Hello.")
    say(shop.ann, "Hello.")
    shop.ann.delete("/v1/sessions/s")
    assert [say(shop.ann, "Again.")["status"], say(shop.bob, "Hello.", "t")["status"]] == ["stopped", "answered"]


@pytest.mark.parametrize("token", ["", "maria", "maria.0"])
def test_nobody_gets_in_without_a_signed_token(start, token):
    client = TestClient(start().app, headers={"Authorization": f"Bearer {token}"})
    assert client.get("/v1/sessions").status_code == 401


def test_it_imports_only_public_names():
    pinned = (Path(__file__).parent / "released/surface.txt").read_text().splitlines()
    imports = (node for node in ast.walk(ast.parse(SOURCE.read_text())) if isinstance(node, ast.ImportFrom))
    used = {f"{node.module}.{each.name}" for node in imports for each in node.names if "turnkeeper" in node.module}
    assert used
    assert used <= set(pinned)
