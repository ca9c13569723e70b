"""A shop's support assistant. README.md says how to run it."""

import hmac
import os
import re
import sqlite3
import sys
from contextlib import closing
from datetime import timedelta
from typing import Annotated, Any

from fastapi import FastAPI, Request
from pydantic import Field

from turnkeeper import Agent, Hooks, Stop, ToolContext, Usage, tool
from turnkeeper.server import create_app

ROLES = {"ann": [], "bob": [], "sam": ["staff"], "maria": ["staff", "supervisor"]}
ORDERS = {1001: ("ann", "kettle", 40), 1002: ("ann", "espresso machine", 300), 1003: ("bob", "mug", 8)}
STOCK = {"kettle": 12, "espresso machine": 2, "mug": 0}
REFUND_LIMIT = 100
DAILY_TOKENS = 200_000
CARD = re.compile(r"\d(?:[ -]?\d){12,18}")


def books(sql: str, *values: object) -> list[Any]:
    with closing(sqlite3.connect("shop.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id INTEGER, amount REAL)")
        return db.execute(sql, values).fetchall()


def refunded(order_id: int) -> float:
    return float(books("SELECT total(amount) FROM refunds WHERE order_id = ?", order_id)[0][0])


@tool(idempotent=True)
def my_orders(ctx: ToolContext) -> list[dict[str, object]]:
    """List the customer's orders."""
    own = ((number, item, price) for number, (owner, item, price) in ORDERS.items() if owner == ctx.user_id)
    return [{"order_id": n, "item": item, "price": price, "refunded": refunded(n)} for n, item, price in own]


# Earlier refunds count, or a large one could be had in small parts.
@tool(approval=lambda order_id, amount: refunded(order_id) + amount > REFUND_LIMIT, approver="supervisor")
def refund(order_id: int, amount: Annotated[float, Field(gt=0)], ctx: ToolContext) -> str:
    """Refund money for one of the customer's orders."""
    owner, _, price = ORDERS.get(order_id, (None, "", 0))
    if owner != ctx.user_id:
        raise ValueError(f"The customer has no order {order_id}.")
    if amount > (left := price - refunded(order_id)):
        raise ValueError(f"At most {left:g} can be refunded for this order.")
    books("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", ctx.idempotency_key, order_id, amount)
    return f"Refunded {amount:g} for order {order_id}."


@tool(idempotent=True, when=lambda ctx: "staff" in ROLES[ctx.user_id])
def stock_levels() -> dict[str, int]:
    """How many of each item the warehouse holds."""
    return STOCK


class Guard(Hooks):
    agent: Agent

    def on_message(self, text: str, ctx: ToolContext) -> str:
        return CARD.sub("[card number]", text)

    def on_result(self, name: str, text: str, ctx: ToolContext) -> str:
        return CARD.sub("[card number]", text)

    def on_request(self, usage: Usage, ctx: ToolContext) -> None:
        today = self.agent.sessions.usage(user_id=ctx.user_id, since=timedelta(days=1))
        if today.input_tokens + today.output_tokens >= DAILY_TOKENS:
            raise Stop("You have reached today's limit. Please come back tomorrow.")


def make_agent(**options: Any) -> Agent:
    guard = Guard()
    guard.agent = Agent(
        tools=[my_orders, refund, stock_levels],
        system_prompt="You are the support assistant of a kitchen shop. Be brief.",
        hooks=[guard],
        max_turn_tokens=30_000,
        **options,
    )
    return guard.agent


def token_for(user_id: str) -> str:
    return f"{user_id}.{hmac.new(os.environ['SHOP_SECRET'].encode(), user_id.encode(), 'sha256').hexdigest()}"


def signed_in(request: Request) -> str | None:
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    user_id = token.partition(".")[0]
    return user_id if user_id in ROLES and hmac.compare_digest(token.encode(), token_for(user_id).encode()) else None


def make_app(agent: Agent | None = None) -> FastAPI:
    return create_app(agent or make_agent(), user=signed_in, roles=lambda _, user_id: ROLES[user_id], chat_only=True)


if __name__ == "__main__":
    print(token_for(sys.argv[1]))
