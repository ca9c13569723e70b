"""Files come from users and tools, and follow their session."""

import base64
import io
import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import openpyxl
import pytest
from langchain_core.messages import RemoveMessage

from turnkeeper import File, HookError, Hooks, InvalidInput, ModelError, SessionNotFound, ToolContext, tool
from turnkeeper.testing import call


def add_to_cart(item: str, ctx: ToolContext) -> str:
    """Add an item."""
    ctx.files["cart.json"] = json.dumps([*json.loads(ctx.files.get("cart.json", "[]")), item])
    if item == "bad":
        raise ValueError("Sold out.")
    return "Added."


def report() -> File:
    """Make the report."""
    return File("report.csv", "name,secret\nAnn,4111\n")


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def prompt(agent):
    return "\n".join(message.content for message in agent.script.requests[-1].messages)


def stored_contents(agent):
    return [bytes(data) for (data,) in agent.setup.store.db.query("SELECT data FROM file_contents")]


class Redact(Hooks):
    def on_message(self, text, ctx):
        return text.replace("4111", "****")

    def on_result(self, name, text, ctx):
        return text.replace("4111", "****")


def test_a_sent_document_is_read_to_the_model_and_kept_as_it_was(make_agent, db):
    Path("bills.xlsx").write_bytes(data := workbook(["Customer", "Due"], ["Bakery", 60]))
    agent = make_agent("The bakery.")
    turn = agent.send("Who owes?", files=["bills.xlsx"], session_id="s", user_id="ann")
    assert "| Bakery | 60 |" in prompt(agent) and turn.files == []
    (file,) = agent.sessions.files("s", user_id="ann")
    assert (file.name, file.version, file.data, "Bakery" in file.text) == ("bills.xlsx", 1, data, True)
    assert agent.sessions.get("s", user_id="ann").messages[0].files == [("bills.xlsx", 1)]
    with pytest.raises(SessionNotFound):
        agent.sessions.file("s", "bills.xlsx", user_id="bob")
    with pytest.raises(InvalidInput, match="no version 2"):
        agent.sessions.file("s", "bills.xlsx", user_id="ann", version=2)


def test_the_edit_of_a_workbook_is_a_markdown_file_beside_it(make_agent, edit):
    agent = make_agent(edit(op="set_cell", row="Bakery", column="Due", value="70"), "Done.")
    data = workbook(["Customer", "Due"], ["Bakery", 60])
    turn = agent.send("It is 70.", files=[File("bills.xlsx", data)], session_id="s")
    assert [file.name for file in turn.files] == ["bills.xlsx.md"] and "| Bakery | 70 |" in turn.reply
    assert agent.sessions.file("s", "bills.xlsx").data == data


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_an_edited_csv_opens_in_excel_whatever_its_encoding_was(make_agent, edit, encoding):
    sheet = "项目,备注\r\n房租,每个月一号以前交给房东\r\n交通,上下班乘坐地铁和公共汽车\r\n"
    agent = make_agent(edit(op="delete_row", row="交通"), "好。")
    (file,) = agent.send("去掉交通", files=[File("预算.csv", sheet.encode(encoding))]).files
    assert file.data == "项目,备注\r\n房租,每个月一号以前交给房东\r\n".encode("utf-8-sig")


@pytest.mark.parametrize(
    ("files", "told"),
    [
        (lambda: ["missing.txt"], "There is no file"),
        (lambda: "notes.txt", "not a list"),
        (lambda: [b"bytes"], "File\\(name, data\\)"),
        (lambda: [File("a.pdf", b"%PDF-1.4 cut")], "a.pdf"),
        (lambda: [File("a.zip", b"PK\0\xff")], "not read"),
        (lambda: [File("a.txt", " ")], "no text"),
        (lambda: [File("a.txt", "x"), File("a.txt", "y")], "Two of the files"),
        (lambda: [File(f"{number}.txt", "x") for number in range(11)], "limit is 10"),
        (lambda: [File("a.txt", bytes(20_000_001))], "over 20 MB"),
        (lambda: [File("../a.txt", "x")], "cannot name a file"),
        (lambda: [File("a\n.txt", "x")], "cannot name a file"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_nothing_is_stored(make_agent, files, told):
    agent = make_agent()
    with pytest.raises(InvalidInput, match=told):
        agent.send("Read it.", files=files())
    assert agent.sessions.list() == []


def test_a_request_id_stands_for_its_files_too(make_agent):
    agent = make_agent("Read.")
    turns = [agent.send("", files=[File("a.txt", "one")], request_id="r") for _ in range(2)]
    assert turns[0] == turns[1]
    with pytest.raises(InvalidInput, match="another message"):
        agent.send("", files=[File("a.txt", "two")], request_id="r")


def test_the_graph_takes_a_file_block_and_the_hooks_screen_it(make_agent):
    agent = make_agent("Read.", hooks=[Redact()])
    block = {"type": "file", "base64": base64.b64encode(b"card 4111").decode(), "extras": {"filename": "a.txt"}}
    config = {"configurable": {"thread_id": "s"}}
    agent.graph.invoke({"messages": [{"role": "user", "content": [{"type": "text", "text": "Look."}, block]}]}, config)
    assert agent.sessions.file("s", "a.txt").text == "card ****" and "card ****" in prompt(agent)
    assert block["base64"] not in str(list(agent.graph.get_state_history(config)))


def test_a_tool_keeps_its_state_in_a_file_and_a_failed_call_writes_nothing(make_agent, db):
    calls = [call("add_to_cart", item=item) for item in ("tea", "bad", "rice")]
    agent = make_agent(calls, "Added.", "Hello.", tools=[add_to_cart])
    turn = agent.send("Shop.", session_id="s")
    assert [(file.version, file.text) for file in turn.files] == [(2, '["tea", "rice"]')]
    agent.send("Hi.", session_id="s")
    assert "cart.json" not in prompt(agent) and len(agent.script.requests[-1].tools) == 1


def test_the_model_cannot_edit_a_tools_state(make_agent, plan, edit):
    cheat = edit("cart.json", op="replace", old="tea", value="gold")
    agent = make_agent(call("add_to_cart", item="tea"), plan, cheat, "Done.", tools=[add_to_cart])
    agent.send("Shop.", session_id="s")
    assert agent.send("Make it gold.", session_id="s").calls[0].status == "error"
    assert agent.sessions.file("s", "cart.json").text == '["tea"]'


def test_ctx_files_is_a_mapping_and_only_a_tool_may_write_to_it(make_agent):
    def tidy(ctx: ToolContext) -> list:
        """Tidy."""
        ctx.files["b.bin"] = b"\xff"
        del ctx.files["a.txt"]
        return [list(ctx.files), ctx.files["b.bin"] == b"\xff", ctx.files.file("a.txt", 1).text, "a.txt" in ctx.files]

    agent = make_agent(call("tidy"), "Done.", tools=[tidy])
    turn = agent.send("Tidy.", files=[File("a.txt", "old")], session_id="s")
    assert json.loads(turn.calls[0].result) == [["b.bin"], True, "old", False]
    assert [file.name for file in agent.sessions.files("s")] == ["b.bin"]

    class Writes(Hooks):
        def on_reply(self, text, ctx):
            ctx.files["log.txt"] = text

    with pytest.raises(HookError):
        make_agent("Hi.", hooks=[Writes()]).send("Hi.")


def test_a_returned_file_is_shown_to_the_model_and_screened(make_agent, db):
    agent = make_agent(call("report"), "Here.", tools=[report], hooks=[Redact()])
    turn = agent.send("Report.", files=[File("cards.xlsx", workbook(["Card", "Name"], [4111, "Ann"]))], session_id="s")
    assert turn.files == [File("report.csv", "name,secret\nAnn,****\n", version=1)]
    assert turn.to_dict()["files"] == [{"name": "report.csv", "version": 1, "media_type": "text/csv", "size": 21}]
    assert "Ann,****" in prompt(agent) and "4111" not in prompt(agent)
    assert sorted(file.name for file in agent.sessions.files("s")) == ["cards.xlsx.md", "report.csv"]


def test_a_sub_agents_tools_work_on_the_files_of_the_users_session(make_agent, db):
    helper = make_agent(call("report"), "Made.", tools=[report]).as_tool(name="helper", description="Helps.")
    agent = make_agent(call("helper", message="Report."), "Here.", "Ann.", tools=[helper])
    assert [file.name for file in agent.send("Report.", session_id="s").files] == ["report.csv"]
    agent.send("Who is in it?", session_id="s")
    assert "Ann,4111" in prompt(agent)


def test_a_file_written_before_the_model_failed_is_there_once_after_resuming(make_agent, db):
    agent = make_agent(call("add_to_cart", item="tea"), ModelError("Down."), "Added.", tools=[add_to_cart])
    with pytest.raises(ModelError):
        agent.send("Shop.", session_id="s")
    assert [(file.version, file.text) for file in agent.resume("s").files] == [(1, '["tea"]')]


def test_files_follow_a_fork_and_an_export_and_go_with_their_last_session(make_agent, db, plan, reading, edit):
    now = [datetime(2026, 1, 1, tzinfo=UTC)]
    agent = make_agent(plan, reading, "Done.", edit(op="undo"), "Done.", clock=lambda: now[0])
    agent.send("My week?", files=[File("notes.txt", "Gym.")], session_id="s")
    agent.send("Reading.", session_id="s")
    contents, export = stored_contents(agent), json.loads(json.dumps(agent.sessions.export("s")))
    agent.sessions.fork("s", turn=1, new_id="early")
    agent.sessions.load(export, session_id="loaded")
    assert sorted(stored_contents(agent)) == sorted(contents) and export["version"] == 3
    assert agent.sessions.files("loaded") == agent.sessions.files("s")

    agent.sessions.delete("s")
    assert agent.sessions.file("early", "table-1.md") == File("table-1.md", plan, version=1)
    assert agent.send("Undo.", session_id="loaded").reply.endswith(plan)
    now[0] += timedelta(days=40)
    assert len(agent.sessions.expire()) == 2 and stored_contents(agent) == []


def test_the_hooks_screen_every_version_in_a_loaded_file(make_agent, plan, reading):
    source = make_agent(plan, reading, "Done.")
    source.send("My week?", files=[File("card.txt", "4111")], session_id="s")
    source.send("Reading. 4111", files=[File("card.txt", "4111 again")], session_id="s")
    agent = make_agent(hooks=[Redact()])
    agent.sessions.load(source.sessions.export("s"), session_id="t")
    assert [agent.sessions.file("t", "card.txt", version=n).text for n in (1, 2)] == ["****", "**** again"]
    assert agent.sessions.file("t", "table-1.md") == source.sessions.file("s", "table-1.md")
    assert "4111" not in str([entry.get("data", {}).get("preview") for entry in agent.sessions.export("t")["journal"]])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda export: export["contents"].clear(),
        lambda export: export["contents"].update(dict.fromkeys(export["contents"], "AAAA")),
        lambda export: export["files"].append(export["files"][0]),
        lambda export: export["files"][0].update(name="../x"),
        lambda export: export["files"][0].update(source=99),
        lambda export: export["files"][0].update(size=1),
    ],
)
def test_an_export_with_damaged_files_is_refused(make_agent, plan, spoil):
    agent = make_agent(plan)
    agent.send("My week?", session_id="s")
    spoil(export := agent.sessions.export("s"))
    with pytest.raises(InvalidInput, match="At files"):
        agent.sessions.load(export, session_id="t")


def test_a_table_goes_with_its_message_when_that_is_removed_from_the_state(make_agent, plan):
    agent, config = make_agent(plan), {"configurable": {"thread_id": "s"}}
    agent.send("My week?", session_id="s")
    agent.graph.update_state(
        config, {"messages": [RemoveMessage(agent.graph.get_state(config).values["messages"][1].id)]}
    )
    assert agent.sessions.files("s") == []


def test_every_version_reads_back_and_takes_about_the_room_of_its_change(make_agent):
    dice = random.Random(19)
    lines = [f"{number},{dice.random()}\n" for number in range(4000)]
    versions = []

    def revise(ctx: ToolContext) -> str:
        """Revise."""
        lines[dice.randrange(len(lines))] = f"changed,{dice.random()}\n"
        versions.append("".join(lines))
        ctx.files["sheet.json"] = versions[-1]
        return "Done."

    agent = make_agent(*[[call("revise")] * 10, "Done."] * 7, tools=[revise])
    for _ in range(7):
        agent.send("Go.", session_id="s")
    assert [agent.sessions.file("s", "sheet.json", version=n).text for n in range(1, 71)] == versions
    assert sum(map(len, stored_contents(agent))) < len(versions[0])


def test_a_row_of_a_long_result_is_found_three_turns_later(make_agent, db):
    @tool(idempotent=True)
    def orders() -> list:
        """List the orders."""
        return [{"order": number, "customer": f"Customer {number * 7}", "note": "x" * 50} for number in range(1, 1001)]

    search, start = (
        call("read_session_file", name="result-1.txt", **how) for how in ({"search": "900"}, {"start": 999})
    )
    agent = make_agent(call("orders"), "Many.", "A.", "B.", [search, start], "Found.", tools=[orders])
    whole = agent.send("Orders?", session_id="s").calls[0].result
    assert 'read_session_file with name="result-1.txt"' in prompt(agent) and "Customer 6300" not in prompt(agent)
    assert agent.sessions.file("s", "result-1.txt").text == whole and sum(map(len, stored_contents(agent))) < 200
    found, last = [agent.send(said, session_id="s") for said in ("A?", "B?", "Order 900?")][-1].calls
    assert '900: {"order":900,"customer":"Customer 6300"' in found.result and "1 match" in found.result
    assert '"order":1000' in last.result and '"order":998' not in last.result


def test_a_message_that_does_not_fit_becomes_a_file_and_both_its_ends_are_shown(make_agent, db):
    log = "".join(f"line {number} is fine\n" for number in range(9000))
    agent = make_agent(
        call("read_session_file", name="message-1.txt", search="line 4500"), "Fine.", context_tokens=8192
    )
    turn = agent.send(f"My log:\n{log}Is line 4500 fine?", session_id="s")
    assert "4502: line 4500 is fine" in turn.calls[0].result
    first = agent.script.requests[0].messages[-1].content
    assert "My log:" in first and "Is line 4500 fine?" in first and len(first) < 9000
    assert agent.sessions.get("s").messages[0].content == agent.sessions.file("s", "message-1.txt").text
    request = next(step for step in agent.sessions.trace("s")[0].steps if step.kind == "model").details["request"]
    assert request["messages"][-1]["content"] == first
