"""A hook that takes out a card number, and ways to look for it afterwards."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import zstandard
from langchain_core.callbacks import BaseCallbackHandler

from turnkeeper import Hooks

CARD = "4111111111111111"


def hook(**methods):
    """`hook(on_message=lambda text, ctx: ...)`"""
    return type("Guard", (Hooks,), {name: staticmethod(method) for name, method in methods.items()})()


def raising(error):
    def method(*_):
        raise error

    return method


def hide(text):
    return text.replace(CARD, "[card]")


REDACT = hook(
    on_message=lambda text, ctx: hide(text),
    on_result=lambda name, text, ctx: hide(text),
    on_reply=lambda text, ctx: hide(text),
)


def on_disk():
    """The bytes of the database's files, its log included, and of the checkpoints that are stored compressed."""
    path = Path(os.environ["AGENT_DB"])
    found = [file.read_bytes() for file in path.parent.glob(f"{path.name}*") if not file.name.endswith("-shm")]
    with closing(sqlite3.connect(path)) as db:
        sql = "SELECT type, checkpoint FROM checkpoints UNION ALL SELECT type, value FROM writes"
        found += [zstandard.decompress(value) for kind, value in db.execute(sql) if kind.endswith("+zstd")]
    return b"".join(found).decode("latin-1")


def assert_nowhere(agent, *seen):
    assert CARD not in on_disk()
    assert CARD not in repr(agent.script.requests)
    assert CARD not in repr(seen)


class Overhearing(BaseCallbackHandler):
    """Keeps every argument of every callback."""

    def __init__(self):
        self.heard = []
        for name in dir(BaseCallbackHandler):
            if name.startswith("on_"):
                setattr(self, name, lambda *args, _on=name, **more: self.heard.append(repr((_on, args, more))))
