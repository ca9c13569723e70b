"""Each notebook runs in a real kernel, against a scripted model server."""

import json
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from support.model_server import calls

pytestmark = pytest.mark.slow

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"


def run(name):
    """Every cell's output, as one text."""
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    NotebookClient(notebook, timeout=180).execute()
    return json.dumps([cell.get("outputs", []) for cell in notebook.cells], ensure_ascii=False)


def table(*rows):
    return calls("render_markdown_table", headers=["Item", "Detail"], rows=list(rows))


def last_result(body):
    return body["messages"][-1]["content"]


def test_the_tour_draws_the_graph_and_forms_a_summary(model_server):
    plan = [calls("get_user_profile"), table(["Wednesday", "Meeting"]), last_result]
    model_server.script = [*plan, table(["Wednesday", "Reading"]), last_result, "Sleep.", "Short."]
    model_server.script.append("<summary>A weekly plan.</summary>")
    shown = run("tour")
    for expected in (
        "approve -. &nbsp;decided&nbsp; .-> tools",
        "text/html",
        "Reading",
        "3. Summary: (none",
        "4. Summary: A weekly plan.",
    ):
        assert expected in shown


def test_the_approval_notebook_runs_the_edited_call(model_server):
    model_server.script = [calls("send_invoice", customer="the bakery", amount=250), "Sent."]
    shown = run("approval")
    assert "needs_approval" in shown and "[('the bakery', 225.0)]" in shown


def test_the_research_notebook_ends_in_an_approved_email(model_server):
    mail = {"to": "purchasing@example.org", "subject": "Lamps", "body": "Lumaworks: 25 euros"}
    model_server.script = [
        *(calls("search_documents", query="desk lamp suppliers"), last_result),
        *(table(["Northlight", "32"], ["Lumaworks", "27"]), last_result),
        *(table(["Northlight", "32"], ["Lumaworks", "25"]), last_result),
        "Dear Ms Okafor,\n\nLumaworks asks 25 euros.\n\nSam",
        *(calls("edit_session_file", edits=[{"op": "replace", "old": "Ms", "value": "Dr"}]), "Changed."),
        *(calls("send_email", **mail), "Sent."),
    ]
    shown = run("research")
    assert "Dear Dr Okafor" in shown
    assert "suppliers.md" in shown and "Received for purchasing@example.org - Lamps" in shown
    recalled = model_server.requests[-1]["messages"][-1]["content"]
    assert "<records>" in recalled and "Lumaworks" in recalled.partition("</records>")[0]
