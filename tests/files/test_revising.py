"""A model names an edit, code makes it, and the reply shows the result."""

import re

import pytest

from turnkeeper import File, Hooks, tool
from turnkeeper.testing import call
from turnkeeper.tools import render_markdown_table, search_history


def prompt(agent, place=-1):
    return "\n".join(message.content for message in agent.script.requests[place].messages)


def offered(agent, place=-1):
    return [spec.name for spec in agent.script.requests[place].tools]


def test_a_table_in_a_reply_is_revised_and_shown_by_code(make_agent, db, plan, reading):
    agent = make_agent(f"Your plan:\n\n{plan}\n\nEnjoy.", reading, "Done.")
    first = agent.send("Draw up my week.", session_id="s")
    assert [(file.name, file.version, file.text.strip()) for file in first.files] == [("table-1.md", 1, plan)]
    assert offered(agent) == []

    turn = agent.send("Reading instead of the meeting.", session_id="s")
    revised = plan.replace("Team meeting", "Reading")
    assert turn.reply == f"Done.\n\n{revised}"
    assert [(file.version, file.text.strip()) for file in turn.files] == [(2, revised)]
    assert agent.sessions.file("s", "table-1.md", version=1).text.strip() == plan
    assert offered(agent) == ["edit_session_file"]


@pytest.mark.parametrize("source", ["pasted", "pasted with the request", "tool", "loaded"])
def test_a_table_can_be_revised_wherever_it_came_from(make_agent, plan, reading, source):
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in plan.splitlines()]
    opening = {
        "pasted": ["I see."],
        "tool": [call("render_markdown_table", headers=rows[0], rows=rows[2:]), "There it is."],
    }
    agent = make_agent(*opening.get(source, ()), reading, "Done.", tools=[render_markdown_table])
    if source == "loaded":
        history = [{"role": "user", "content": "My week?"}, {"role": "assistant", "content": plan}]
        agent.sessions.load({"history": history}, session_id="s")
    elif source in opening:
        agent.send(f"Mine:\n{plan}" if source == "pasted" else "My week?", session_id="s")
    turn = agent.send(f"{plan}\n\nReading." if source == "pasted with the request" else "Reading.", session_id="s")
    assert re.sub(" +|-+", "", turn.reply) == re.sub(" +|-+", "", f"Done.\n\n{plan}").replace("Teammeeting", "Reading")


def test_a_draft_becomes_a_file_when_it_is_first_edited(make_agent, draft, edit):
    agent = make_agent(draft, edit(op="replace", old="Tuesday", value="Friday"), "Changed.")
    assert agent.send("Write to her.", session_id="s").files == []
    assert agent.send("Friday.", session_id="s").reply == f"Changed.\n\n{draft.replace('Tuesday', 'Friday')}"
    assert agent.sessions.file("s", "draft-1.md", version=1).text == draft


@pytest.mark.parametrize("form", ["Change Tuesday to Friday:\n\n{}", "{}\n\nChange Tuesday to Friday."])
def test_the_request_is_no_part_of_the_draft_that_was_pasted_with_it(make_agent, draft, edit, form):
    agent = make_agent(edit(op="replace", old="Tuesday", value="Friday"), "Changed.")
    assert agent.send(form.format(draft)).reply == f"Changed.\n\n{draft.replace('Tuesday', 'Friday')}"


def test_a_long_request_is_not_taken_for_the_draft(make_agent, draft, edit):
    agent = make_agent(draft, edit(op="replace", old="Tuesday", value="Friday"), "Changed.")
    agent.send("Write to her.", session_id="s")
    turn = agent.send("About the visit:\n- the engineer is ill on Tuesday\n- so Friday, please", session_id="s")
    assert turn.reply.endswith(draft.replace("Tuesday", "Friday"))


def test_the_models_own_copy_gives_way_to_the_true_version(make_agent, plan, reading):
    agent = make_agent(plan, reading, f"Here:\n\n{plan.replace('09:00', '19:00')}\n\nAnything else?")
    agent.send("My week?", session_id="s")
    turn = agent.send("Reading.", session_id="s")
    assert turn.reply == f"Here:\n\nAnything else?\n\n{plan.replace('Team meeting', 'Reading')}"


def test_a_failed_edit_is_fed_back_and_never_claimed(make_agent, plan, edit):
    agent = make_agent(plan, edit(op="delete_row", row="Sunday"), "I removed Sunday. Did you mean Monday?")
    agent.send("My week?", session_id="s")
    *events, turn = agent.stream("Drop Sunday.", session_id="s")
    assert "No row matches" in prompt(agent)
    assert (turn.reply, turn.files) == ("Nothing was changed. Did you mean Monday?", [])
    assert not any("removed" in getattr(event, "text", "") for event in events)


def test_undo_goes_back_one_version_each_time(make_agent, plan, reading, edit):
    steps = [reading, edit(op="delete_row", row="Monday"), *[edit(op="undo")] * 3]
    agent = make_agent(plan, *(reply for step in steps for reply in (step, "Done.")))
    replies = [agent.send("Next.", session_id="s").reply.removeprefix("Done.\n\n") for _ in range(6)]
    assert replies[3:] == [replies[1], plan, "Nothing was changed."]


def test_an_edit_goes_to_the_document_that_has_what_it_names(make_agent, plan, draft, reading):
    agent = make_agent(plan, draft, reading, "Done.")
    turn = [agent.send(message, session_id="s") for message in ("My week?", "Write to her.", "Reading.")][-1]
    assert [file.name for file in turn.files] == ["table-1.md"]


def test_some_rows_given_as_an_answer_do_not_replace_the_table(make_agent, plan):
    agent = make_agent(plan, plan.rsplit("\n", 1)[0], f"Again:\n\n{plan}")
    for message in ("My week?", "Which are before 11?"):
        agent.send(message, session_id="s")
    assert agent.sessions.file("s", "table-1.md").text == plan


def test_the_current_version_is_at_hand_after_the_window_has_moved_on(make_agent, plan, edit):
    def answer(request):
        last = request.messages[-1]
        if last.role == "tool":
            return "Done."
        if "summary" in last.content:
            return "<summary>The user plans a week.</summary>"
        if hour := re.search(r"Move the supplier to (\d+)$", last.content):
            return edit(op="set_cell", row="Friday", column="Time", value=f"{hour[1]}:30")
        return plan if last.content.endswith("My week?") else "Sure."

    agent = make_agent(*[answer] * 90, tools=[search_history])
    hours = range(1, 19)
    for message in ["My week?", *(f"Move the supplier to {hour}" for hour in hours), *["Cats are nice."] * 12]:
        agent.send(message, session_id="s")
    earlier = agent.script.requests[-1].messages
    agent.send("When do I call the supplier on Friday?", session_id="s")
    asked = next(r for r in reversed(agent.script.requests) if r.messages[-1].content.endswith("on Friday?"))
    assert re.findall(r"Friday \| (\d+:\d+)", " ".join(message.content for message in asked.messages)) == ["18:30"]
    assert asked.messages[: len(earlier)] == earlier

    hits = [hit for hit in agent.recall("supplier Friday Monday sprint", k=30) if "Friday |" in hit.text]
    assert "18:30" in hits[0].text and all(hit.outdated for hit in hits if "18:30" not in hit.text)


def test_a_draft_that_is_retyped_again_and_again_is_never_found_without_its_last_version(make_agent, draft):
    drafts = [f"{draft}\nReference {number}" for number in range(10, 19)]
    agent = make_agent(*drafts, keep_turns=20)
    for _ in drafts:
        agent.send("Again.", session_id="s")
    assert agent.recall("engineer cupboard reference 11", k=2)[0].text == drafts[-1]


def test_a_long_file_is_shown_by_its_changed_lines(make_agent, edit):
    sheet = "id,state\r\n" + "".join(f"R{number},open\r\n" for number in range(3000))
    agent = make_agent(edit(op="set_cell", row="R900", column="state", value="paid"), "Done.")
    turn = agent.send("R900 is paid.", files=[File("bills.csv", sheet)])
    assert turn.reply == "Done.\n\n`bills.csv` (v2)\n\n```diff\n- R900,open\n+ R900,paid\n```"
    assert turn.files[0].data == sheet.replace("R900,open", "R900,paid").encode()


def test_what_on_reply_removes_is_not_in_the_file_either(make_agent, plan, edit):
    class Polite(Hooks):
        def on_reply(self, text, ctx):
            return text.replace("Darn", "****")

    agent = make_agent(plan, edit(op="set_cell", row="Monday", column="Task", value="Darn"), "Ok.", hooks=[Polite()])
    agent.send("My week?", session_id="s")
    assert agent.send("Swear.", session_id="s").files[0].text == plan.replace("Plan the sprint", "****")


def test_an_edit_beside_a_call_that_waits_is_made_once_and_shown_after_the_approval(make_agent, db, plan, reading):
    @tool(approval=True)
    def publish() -> str:
        """Publish."""
        return "Published."

    agent = make_agent(plan, [reading, call("publish")], tools=[publish])
    agent.send("My week?", session_id="s")
    assert agent.send("Change and publish.", session_id="s").status == "needs_approval"
    turn = make_agent("Both done.", tools=[publish]).resume("s", decisions=[{"type": "approve"}])
    assert turn.reply == f"Both done.\n\n{plan.replace('Team meeting', 'Reading')}"
    assert [file.version for file in turn.files] == [2]


def test_quoting_a_file_that_a_tool_made_does_not_change_it(make_agent, draft):
    def write() -> File:
        """Write the letter."""
        return File("letter.md", draft)

    agent = make_agent(call("write"), f"Done:\n\n{draft}", tools=[write])
    assert agent.send("Write to her.").files == [File("letter.md", draft, version=1)]
