"""An application that serves a chat page and, under /agent, the agent that it talks to."""

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from turnkeeper import Agent, tool
from turnkeeper.server import create_app

HERE = Path(__file__).parent


@tool(approval=True)
def book_table(day: str, guests: int) -> str:
    """Book a table at the restaurant."""
    return f"Booked a table for {guests} on {day}."


def current_user(request: Request) -> str | None:
    """Everyone is one guest here. Put your own sign-in in its place."""
    return "guest"


agent = Agent(tools=[book_table])
app = FastAPI()
app.mount("/agent", create_app(agent, user=current_user, inspector=False))
app.mount("/dist", StaticFiles(directory=HERE / "dist"))
app.add_route("/", lambda request: FileResponse(HERE / "index.html"))
