"""A guided model writes the rows or sentences that change, and code keeps those that the message gives ground for."""

import json

import pytest

from support.guided import NO_TOOL
from turnkeeper import File

EDIT, UNDO, QUESTION = ({"kind": kind} for kind in ("edit", "undo", "question"))
MONDAY, WEDNESDAY = "Monday | 09:00 | Plan the sprint", "Wednesday | 10:00 | Team meeting"


@pytest.fixture
def revising(guided):
    def make(document, *replies):
        agent = guided(*(each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in replies))
        history = [{"role": "user", "content": "Write it."}, {"role": "assistant", "content": document}]
        agent.sessions.load({"history": history}, session_id="s")
        return agent

    return make


def change(old, new):
    return {"old": old, "updated": new}


@pytest.mark.parametrize(
    ("message", "changes", "old", "new"),
    [
        ("Reading, not the meeting.", [change(WEDNESDAY, "Wednesday | 10:00 | Reading")], "Team meeting", "Reading"),
        ("Reading time, no meeting.", [change(WEDNESDAY, "Wednesday | 16:00 | Reading")], "Team meeting", "Reading"),
        (
            "Yoga at 3 pm, not the meeting.",
            [change(WEDNESDAY, "Wednesday | 15:00 | Yoga")],
            "10:00 | Team meeting",
            "15:00 | Yoga",
        ),
        (
            "No meeting. Reading instead.",
            [change(WEDNESDAY, ""), {"add": {"Day": "Wednesday", "Time": "", "Task": "Reading"}}],
            "Team meeting",
            "Reading",
        ),
        ("Drop the meeting.", [change(WEDNESDAY, ""), change(MONDAY, "")], f"| {WEDNESDAY} |\n", ""),
        (
            "Gym on Monday at 18:00 too.",
            [{"add": {"Day": "Monday", "Time": "18:00", "Task": "Gym"}}],
            "sprint |\n",
            "sprint |\n| Monday | 18:00 | Gym |\n",
        ),
        (
            "Reading time, no meeting.",
            [{"sort_by": "Time", "way": "descending"}, change(WEDNESDAY, "Wednesday | 10:00 | Reading time")],
            "Team meeting",
            "Reading time",
        ),
        (
            "The meeting's time is 11:00.",
            [change("Day | Time | Task", "Day | 11:00 | Task"), change(WEDNESDAY, "Wednesday | 11:00 | Team meeting")],
            "10:00",
            "11:00",
        ),
        ("Call it Job.", [change("Day | Time | Task", "Day | Time | Job")], "Task", "Job"),
        (
            "The meeting goes first.",
            [{"move": WEDNESDAY, "under": "header"}],
            f"| {MONDAY} |\n| {WEDNESDAY} |",
            f"| {WEDNESDAY} |\n| {MONDAY} |",
        ),
    ],
)
def test_the_reply_is_the_table_with_only_the_change_that_was_asked_for(revising, plan, message, changes, old, new):
    turn = revising(plan, EDIT, changes).send(message, session_id="s")
    assert turn.reply == plan.replace(old, new)
    assert [(call.name, call.status) for call in turn.calls] == [("edit_session_file", "ok")]


SUNDAY = {"add": {"Day": "Sunday", "Time": "09:00", "Task": "Rest"}}


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("And in Peru?", [SUNDAY]),
        ("And in Peru?", [change(MONDAY, "")]),
        ("I love rivers.", [SUNDAY, change(MONDAY, "Monday | 09:00 | Rest")]),
    ],
)
def test_changes_that_are_made_up_for_a_message_about_something_else_are_dropped(revising, plan, message, changes):
    turn = revising(plan, EDIT, changes, NO_TOOL, "I see.").send(message, session_id="s")
    assert (turn.reply, turn.files) == ("I see.", [])


def test_a_numeral_that_names_the_row_is_no_ground_for_a_new_number_in_it(revising):
    table = "| 日期 | 时间 | 安排 |\n| --- | --- | --- |\n| 周二 | 14:00 | 报告 |\n| 周三 | 10:00 | 会议 |"
    agent = revising(table, EDIT, [change("周三 | 10:00 | 会议", "周三 | 11:00 | 读书时间")])
    assert agent.send("周三的会议换成读书时间", session_id="s").reply == table.replace("会议", "读书时间")


@pytest.mark.parametrize(
    "replies",
    [
        [[change("Day | Time | Task", "Day | 8 | Swim")], [{"add": {"Day": "Saturday", "Time": "8", "Task": "Swim"}}]],
        [[change(MONDAY, "Saturday | 8 | Swim")]],
    ],
)
def test_a_new_row_that_is_written_over_the_header_or_another_row_is_added(revising, plan, replies):
    turn = revising(plan, EDIT, *replies).send("Swim on Saturday at 8.", session_id="s")
    assert turn.reply == f"{plan}\n| Saturday | 8 | Swim |"


def test_a_header_with_a_column_less_or_more_changes_every_row(revising, plan):
    agent = revising(plan, EDIT, [change("Day | Time | Task", "Day | Task | Who")])
    lines = agent.send("No time, but who.", session_id="s").reply.splitlines()
    assert (lines[0], lines[2]) == ("| Day | Task | Who |", "| Monday | Plan the sprint |  |")


def test_the_schema_offers_only_the_rows_that_the_message_mentions(revising, plan):
    agent = revising(plan, EDIT, [change(WEDNESDAY, "")])
    agent.send("No meeting on Wednesday.", session_id="s")
    offered = agent.script.requests[-1].schema["items"]["anyOf"][0]["properties"]["old"]["enum"]
    assert offered == [WEDNESDAY, "Day | Time | Task"]


@pytest.mark.parametrize(
    "slip",
    [
        "Wednesday | 10:00 | Call the supplier",
        "Day | Time | Task",
        MONDAY,
        "Monday | 10:00 | Plan the supplier call",
        "Wednesday | Reading",
    ],
)
def test_a_row_that_is_copied_in_place_of_the_change_is_asked_about_again(revising, plan, slip):
    retyped = f"| Day | Time | Task |\n|---|---|---|\n| {WEDNESDAY} |\n| Wednesday | 14:00 | Reading |\n\nEnjoy."
    agent = revising(plan, EDIT, [change(WEDNESDAY, slip)], retyped)
    turn = agent.send("Reading in place of the meeting.", session_id="s")
    assert turn.reply == plan.replace("Team meeting", "Reading")


def test_a_retyped_row_changes_only_in_the_words_of_the_message(revising, plan):
    retyped = "| Day | Time | Task |\n|---|---|---|\n| Wednesday | 18:30 | Reading chapter 2 |"
    agent = revising(plan, EDIT, [change(WEDNESDAY, MONDAY)], retyped)
    turn = agent.send("Reading chapter 2 of my 3 in place of the meeting.", session_id="s")
    assert turn.reply == plan.replace("Team meeting", "Reading chapter 2")


@pytest.mark.parametrize(
    ("message", "changes", "old", "new"),
    [
        (
            "Friday.",
            [change("Our engineer will visit on Tuesday.", "Our engineer will visit on Friday.")],
            "Tues",
            "Fri",
        ),
        ("No cupboard.", [change("Please clear the cupboard.", "")], " Please clear the cupboard.", ""),
        ("Sign it Samira.", [change("Dear Ms Okafor,", "Hello,"), change("Sam", "Samira")], "Sam", "Samira"),
        ("Unsigned.", [change("Sam", "")], "\n\nSam", ""),
        (
            "Say parking is free.",
            [change("Please clear the cupboard.", "Parking is free.")],
            "d.",
            "d. Parking is free.",
        ),
    ],
)
def test_a_draft_keeps_all_its_other_sentences(revising, draft, message, changes, old, new):
    assert revising(draft, EDIT, {"kind": "write"}, changes).send(message, session_id="s").reply == draft.replace(
        old, new
    )


@pytest.mark.parametrize(
    ("message", "changes", "old", "new"),
    [
        ("It's Dr Okafor.", [change("Dear Ms. Okafor,", "Dear Dr. Okafor,")], "Ms.", "Dr."),
        ("Friday, not Tuesday.", [change("We come on Tuesday.", "We come on Friday. Bring the key.")], "Tues", "Fri"),
        ("The card, not the key.", [change("Bring the key.", "We come on Tuesday. Bring the card.")], "key", "card"),
    ],
)
def test_no_part_of_a_draft_comes_to_stand_twice(revising, message, changes, old, new):
    draft = "Dear Ms. Okafor,\n\nWe come on Tuesday. Bring the key.\n\nYours,\nSam"
    turn = revising(draft, EDIT, {"kind": "write"}, changes).send(message, session_id="s")
    assert turn.reply == draft.replace(old, new)


def test_the_answer_to_a_list_of_questions_is_no_change_to_them(revising):
    asking = "To plan your week, tell me:\n\n1. When do you work?\n2. Any meetings? Say when.\n3. What matters most?"
    turn = revising(asking, NO_TOOL, "Here is the plan.").send("No meetings, and I work mornings.", session_id="s")
    assert (turn.reply, turn.calls) == ("Here is the plan.", [])


def test_an_answer_is_not_edited_as_if_it_were_a_draft(revising):
    answer = "There are two kinds:\n\nLED lamps last ten years.\nHalogen lamps last two."
    agent = revising(answer, EDIT, {"kind": "inform"}, NO_TOOL, "Here it is.")
    turn = agent.send("Put the lamps in a table.", session_id="s")
    assert (turn.reply, turn.calls) == ("Here it is.", [])


def test_a_larger_model_is_not_asked_whether_its_draft_was_one(make_agent, model_server, draft):
    model_server.script = [draft, json.dumps(EDIT), json.dumps([change("Sam", "Samira")])]
    agent = make_agent(model="ollama/mock", tools=[])
    agent.send("Tell Ms Okafor about the visit.", session_id="s")
    assert agent.send("Sign it Samira, not Sam.", session_id="s").reply == draft.replace("Sam", "Samira")


def test_a_pasted_draft_is_told_from_the_request_beside_it(guided, draft):
    changes = [change("Sam", "Samira")]
    agent = guided(json.dumps(EDIT), '{"answer": "B"}', json.dumps(changes))
    assert agent.send(f"{draft}\n\nSign it Samira.").reply == draft.replace("Sam", "Samira")


def test_undo_is_not_believed_of_a_message_that_names_an_untouched_row(revising, plan):
    agent = revising(plan, EDIT, [change(WEDNESDAY, "")], UNDO, [change(MONDAY, "")], UNDO, UNDO)
    replies = [agent.send(said, session_id="s").reply for said in ("No meeting.", "No sprint.", "Undo.", "Undo.")]
    assert "Monday" not in replies[1] and replies[2:] == [replies[0], plan]


@pytest.mark.parametrize(
    "first",
    [
        [QUESTION],
        [EDIT, []],
        [EDIT, [change(MONDAY, "Monday | Time | Plan the sprint")]],
        [EDIT, [change(MONDAY, MONDAY)]],
        [EDIT, "no JSON"],
    ],
)
def test_without_an_edit_the_turn_goes_on_as_usual(revising, plan, first):
    agent = revising(plan, *first, NO_TOOL, "At nine.")
    turn = agent.send("When is the sprint?", session_id="s")
    assert (turn.reply, turn.files, turn.calls) == ("At nine.", [], [])
    assert "edit_session_file" not in repr(agent.script.requests[-1].tools)


def test_a_message_that_also_names_a_tool_goes_on_to_it(revising, plan):
    done = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>', "It is 21 degrees."
    turn = revising(plan, EDIT, [change(WEDNESDAY, "")], *done).send("No meeting, and Oslo's weather.", session_id="s")
    assert turn.reply == "It is 21 degrees.\n\n" + plan.replace(f"| {WEDNESDAY} |\n", "")


@pytest.mark.parametrize(("message", "sees_tools"), [("Pass that on to Jo.", True), ("Is the meeting long?", False)])
def test_a_message_that_may_order_an_action_is_judged_beside_the_tools(guided, plan, message, sees_tools):
    agent = guided(json.dumps(QUESTION), NO_TOOL, "Yes.")
    history = [("user", "My week?"), ("tool", "Read."), ("assistant", plan)]
    loaded = [{"role": role, "content": text} | ({"name": "add"} if role == "tool" else {}) for role, text in history]
    agent.send(message, session_id=agent.sessions.load({"history": loaded}).id)
    assert bool(agent.script.requests[0].tools) == sees_tools


def test_a_tool_that_needs_approval_is_offered_as_the_meaning_before_any_was_used(guided, plan):
    agent = guided('{"kind": "action"}', NO_TOOL, "To whom?", approval={"wire": True})
    turn = agent.send("Pay 240.", files=[File("plan.md", plan)])
    assert "action" in agent.script.requests[0].schema["properties"]["kind"]["enum"]
    assert turn.calls == []


def test_of_a_long_sheet_the_model_sees_the_rows_that_the_message_may_mean(guided):
    sheet = "id;state\n" + "".join(f"R{number};open\n" for number in range(20_000))
    agent = guided(json.dumps(EDIT), json.dumps([change("R900 | open", "R900 | paid")]))
    turn = agent.send("R900 is paid.", files=[File("bills.csv", sheet)])
    assert turn.files[0].text == sheet.replace("R900;open", "R900;paid")
    assert len(agent.script.requests[-1].messages[-1].content) < 400


def test_a_table_that_the_model_miscopies_when_showing_it_is_shown_and_kept_as_it_is(revising, plan):
    miscopied = f"Here:\n\n{plan.replace('10:00', '16:00')}\n\nEnjoy."
    agent = revising(plan, QUESTION, NO_TOOL, miscopied)
    turn = agent.send("What is my week like?", session_id="s")
    assert (turn.reply, turn.files) == (f"Here:\n\n{plan}\n\nEnjoy.", [])
