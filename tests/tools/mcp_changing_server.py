"""An MCP server in the older protocol, written out so that it can list any schema and announce changes unasked."""

import json
import sys
import threading
import time
from pathlib import Path

listing = Path(sys.argv[1])
writing, meeting = threading.Lock(), threading.Barrier(2)


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def watch(seen):
    while True:
        if (now := listing.read_text()) != seen:
            seen = now
            send(method="notifications/tools/list_changed")
        time.sleep(0.02)


def answer(request):
    if request["method"] == "initialize":
        about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "changing", "version": "1"}}
        send(id=request["id"], result={"protocolVersion": "2025-06-18", **about})
    elif request["method"] == "tools/list":
        send(id=request["id"], result={"tools": json.loads(listing.read_text())})
    elif request["method"] == "tools/call":
        if request["params"]["name"] == "meet":
            meeting.wait(20)
        send(id=request["id"], result={"content": [{"type": "text", "text": request["params"]["name"]}]})
    else:
        send(id=request["id"], error={"code": -32601, "message": "No such method"})


threading.Thread(target=watch, args=[listing.read_text()], daemon=True).start()
for request in map(json.loads, sys.stdin):
    if "id" in request:
        threading.Thread(target=answer, args=[request], daemon=True).start()
