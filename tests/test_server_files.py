"""Files over HTTP: sending them by each protocol, listing them and downloading them."""

import base64
import io
from email.message import Message
from urllib.parse import quote

import openpyxl
import pytest
from test_server import events, failure, local, say
from test_server_permissions import signed_in

from support.history import text_of
from turnkeeper import File, ModelError, tool
from turnkeeper.testing import call

SHEET = "客户,金额\r\n面包店,60\r\n".encode("utf-8-sig")
FILES = "/v1/sessions/s/files"


def encoded(data):
    return base64.b64encode(data).decode()


def native(client, name, data, stream=False):
    return say(client, "Read it", files=[{"name": name, "data": data}], stream=stream)


def with_file(name, data):
    parts = [{"type": "text", "text": "Read it"}, {"type": "file", "file": {"filename": name, "file_data": data}}]
    return {"role": "user", "content": parts}


def chat(client, *messages, **fields):
    return client.post("/v1/chat/completions", json={"messages": messages} | fields)


def in_chat(client, name, data, stream=False):
    return chat(client, with_file(name, data), sessionId="s", stream=stream)


def ai_sdk(client, name, data, stream=True):
    part = {"type": "file", "filename": name, "mediaType": "", "url": f"data:;base64,{data}"}
    return client.post("/v1/ai-sdk", json={"id": "s", "messages": [{"id": name[:9], "role": "user", "parts": [part]}]})


def ag_ui(client, name, data, stream=True):
    source = {"type": "data", "value": data, "mimeType": "application/octet-stream"}
    content = [{"type": "document", "source": source, "metadata": {"filename": name}}]
    messages = [{"id": name[:9], "role": "user", "content": content}]
    return client.post("/v1/ag-ui", json={"threadId": "s", "runId": "r", "messages": messages})


EACH_PROTOCOL = pytest.mark.parametrize("send", [native, in_chat, ai_sdk, ag_ui])


def making(make_agent, *files, **policy):
    """An agent whose every turn makes the next of these files."""
    waiting = iter(files)
    make = tool(lambda: next(waiting), name="make", description="Make a file.", **policy)
    return make_agent(*[call("make"), "Made."] * len(files), tools=[make])


@EACH_PROTOCOL
def test_a_user_sends_a_file_and_only_they_get_it_back(make_agent, db, send):
    agent = make_agent("Sixty.")
    ann, bo = signed_in(agent), signed_in(agent)
    bo.headers["x-user"] = "bo"
    assert send(ann, "账单 1.csv", encoded(SHEET)).is_success
    assert "面包店" in text_of(agent.script.requests[0])
    listed = {"name": "账单 1.csv", "version": 1, "mediaType": "text/csv", "size": len(SHEET)}
    assert ann.get(FILES).json() == {"files": [listed]}
    assert ann.get("/v1/sessions/s").json()["messages"][0]["files"] == [{"name": "账单 1.csv", "version": 1}]
    assert ann.get(f"{FILES}/账单 1.csv").content == SHEET
    for path in (FILES, f"{FILES}/账单 1.csv", f"{FILES}/账单 1.csv?userId=ann"):
        assert failure(bo.get(path)) == (404, "session_not_found")


@EACH_PROTOCOL
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_file_is_refused_before_any_stream_and_leaves_nothing(make_agent, tmp_path, send, stream):
    (path := tmp_path / "notes.txt").write_text("Not for the client.")
    agent = make_agent()
    client = local(agent)
    cases = [("a.pdf", encoded(b"%PDF-1.7 cut")), ("../a.csv", encoded(SHEET)), ("a\r\nb.csv", encoded(SHEET))]
    for name, data in [*cases, ("a.txt", ""), ("a.txt", str(path)), ("a.txt", path.as_uri())]:
        assert failure(send(client, name, data, stream)) == (422, "invalid_input"), name
    assert (agent.sessions.list(), agent.script.requests) == ([], [])


@EACH_PROTOCOL
def test_files_count_towards_the_limit_on_images_and_not_on_the_body(make_agent, send):
    client = local(make_agent("Read."), max_body_bytes=1000, max_image_bytes=5000)
    assert failure(send(client, "a.txt", encoded(b"word " * 1000))) == (413, "body_too_large")
    assert send(client, "a.txt", encoded(b"word " * 500)).status_code == 200


def test_a_file_with_no_name_is_read_by_its_type(make_agent):
    workbook, saved, agent = openpyxl.Workbook(), io.BytesIO(), make_agent("Read.")
    workbook.active.append(["Bakery", 60])
    workbook.save(saved)
    media_type = File("a.xlsx", b"").media_type
    assert in_chat(local(agent), None, f"data:{media_type};base64,{encoded(saved.getvalue())}").is_success
    assert "Bakery" in text_of(agent.script.requests[0])


def test_a_turn_lists_its_files_and_each_version_can_be_downloaded(make_agent):
    client = local(making(make_agent, File("plan.md", "One"), File("plan.md", "Second")))
    assert say(client).json()["files"] == [{"name": "plan.md", "version": 1, "mediaType": "text/markdown", "size": 3}]
    assert events(say(client, stream=True))[-1][1]["files"][0]["version"] == 2
    assert [client.get(f"{FILES}/plan.md{query}").text for query in ("", "?version=1")] == ["Second", "One"]
    for missing in ("plan.md?version=3", "other.md", "a%5Cb"):
        assert failure(client.get(f"{FILES}/{missing}")) == (404, "not_found")


@pytest.mark.parametrize("name", ['a"; b=c.html', "图 #1? 5%.svg", "x.js", "events", "files"])
def test_a_name_stays_a_name_and_a_download_is_never_a_page(make_agent, name):
    client, session = local(making(make_agent, File(name, "<script>alert(1)</script>"))), "a/files/b"
    say(client, sessionId=session)
    path = f"/v1/sessions/{quote(session, safe='')}"
    download, header = client.get(f"{path}/files/{quote(name)}"), Message()
    header["Content-Disposition"] = download.headers["content-disposition"]
    (kind, _), (_, plain), (_, exact) = header.get_params(header="content-disposition")
    assert (kind, exact[2].encode("latin-1").decode(), len(plain)) == ("attachment", name, len(name))
    assert download.text == "<script>alert(1)</script>"
    assert download.headers["content-type"] in ("application/octet-stream", "text/plain")
    assert "sandbox" in download.headers["content-security-policy"]
    assert download.headers["x-content-type-options"] == "nosniff"
    assert client.get(path).json()["id"] == session


def test_an_approver_is_not_told_of_the_users_files(make_agent):
    agent = making(make_agent, File("diagnosis.md", "Private."), approver="supervisor")
    client = signed_in(agent, roles=lambda request, user_id: ["supervisor"])
    say(client)
    client.headers["x-user"] = "maria"
    assert client.post("/v1/sessions/s/resume", json={"decisions": [{"type": "approve"}]}).json()["files"] == []
    assert failure(client.get(f"{FILES}/diagnosis.md")) == (404, "session_not_found")


def test_a_chat_clients_history_is_recognised_by_its_files_content(make_agent):
    agent = make_agent("Read.", "Read.", "Fine.", ModelError("Down."), "Read.", "Fine.")
    client, reply = signed_in(agent), {"role": "assistant", "content": "Read."}
    first, second, third = (with_file("a.txt", encoded(text)) for text in (b"One", b"Two", b"Three"))
    session_id = chat(client, first).headers["x-session-id"]
    chat(client, second)
    history = [first, reply, with_file("b.pdf", encoded(b"cut"))]
    assert failure(chat(client, *history)) == (422, "invalid_input")
    history.append({"role": "user", "content": "Never mind"})
    assert chat(client, *history).headers["x-session-id"] == session_id
    history += [{"role": "assistant", "content": "Fine."}, third]
    assert failure(chat(client, *history)) == (502, "model_error")
    assert chat(client, *history).headers["x-session-id"] == session_id
    assert failure(chat(client, third, reply, {"role": "user", "content": "And?"})) == (403, "forbidden")
    assert chat(local(agent), third, reply, {"role": "user", "content": "And?"}).is_success
    assert "Three" in text_of(agent.script.requests[-1])


def test_each_version_is_listed_with_its_turn_and_a_workbook_can_be_read_as_text(make_agent):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["客户", "金额"])
    book.save(saved)
    agent = making(make_agent, File("bills.xlsx", b"Not a workbook."))
    agent.send("Make it", files=[File("bills.xlsx", saved.getvalue())], session_id="s")
    client = local(agent)
    versions = client.get(f"{FILES}/bills.xlsx/versions").json()["versions"]
    assert [(each["version"], each["turn"], each["origin"]) for each in versions] == [(1, 1, "sent"), (2, 1, "tool")]
    assert client.get("/v1/sessions/s").json()["versions"] == versions
    assert "客户 | 金额" in client.get(f"{FILES}/bills.xlsx?version=1&text=true").text
    assert client.get(f"{FILES}/bills.xlsx/versions?userId=bo").status_code == 404


def test_a_sessions_model_is_hidden_from_a_user_and_never_taken_from_a_file(make_agent, model_server):
    agent = make_agent()
    agent.send("Hello", session_id="s", user_id="ann", model="openai/mock")
    assert local(agent).get("/v1/sessions/s?userId=ann").json()["model"] == "openai/mock"
    assert signed_in(agent).get("/v1/sessions/s").json()["model"] is None
    agent.sessions.load(agent.sessions.export("s", user_id="ann"), session_id="copy")
    assert agent.sessions.get("copy").model is None
