"""Attaching, opening and downloading a session's files."""

import io

import openpyxl
import pytest
from playwright.sync_api import expect

from support.browser import button, say
from support.images import RED, encoded
from turnkeeper import File
from turnkeeper.testing import call

pytestmark = pytest.mark.slow
PLAN = "| 日期 | 安排 |\n|---|---|\n" + "\n".join(f"| {day} 号 | 写报告 |" for day in range(1, 13))
DROP = """(chat) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File(["Milk"], "list.txt"));
  chat.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def downloaded(page, within, name):
    with page.expect_download() as download:
        button(within, f"Download {name}").click()
    return download.value.path().read_bytes()


def test_files_are_attached_opened_and_downloaded_and_a_bad_one_loses_nothing(page, site, make_agent):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["客户", "金额"])
    book.active.append(["面包店", 60])
    book.save(saved)
    agent = make_agent("Read.")
    site.serve(agent, page, user=lambda request: "ann")
    files = [("账单 #1.xlsx", saved.getvalue()), ("broken.pdf", b"Not a PDF.")]
    page.locator("input[type=file]").set_input_files([{"name": n, "mimeType": "", "buffer": b} for n, b in files])
    page.locator(".welcome").evaluate(DROP)
    expect(page.locator(".attached li")).to_have_count(3)
    say(page, "看看这些")
    expect(page.get_by_role("alert")).to_contain_text("broken.pdf")
    expect(page.locator("#message")).to_have_value("看看这些")

    button(page, "Remove broken.pdf").click()
    button(page, "Send").click()
    expect(page.locator(".markdown")).to_have_text("Read.")
    assert downloaded(page, page.locator(".chat"), "账单 #1.xlsx") == saved.getvalue()
    button(page, "账单 #1.xlsx").click()
    expect(page.locator(".viewer td")).to_have_text(["面包店", "60"])
    button(page, "All files").click()
    expect(page.locator(".file-list li")).to_have_count(2)
    assert downloaded(page, page.locator(".file-list"), "list.txt") == b"Milk"


def test_each_version_of_a_table_shows_what_changed_in_it(page, site, make_agent):
    def edit(day, task):
        return call("edit_session_file", edits=[{"op": "set_cell", "row": f"#{day}", "column": "安排", "value": task}])

    agent = make_agent(PLAN, edit(9, "读书"), "好。", edit(1, "休息"), "好。")
    agent.send("排个计划", session_id="s")
    agent.send("9 号改成读书", session_id="s")
    site.serve(agent, page, "session=s")
    button(page.get_by_label("Details"), "Files").click()
    page.locator(".file-list .name").click()
    viewer = page.locator(".viewer")
    button(viewer, "Changes").click()
    expect(viewer.locator(".removed, .added")).to_have_text(["| 9 号 | 写报告 |", "| 9 号 | 读书 |"])
    expect(viewer.locator("summary")).to_have_text("7 unchanged lines")

    say(page, "1 号休息")
    expect(viewer.locator("ins")).to_have_text("休息")
    expect(page.locator(".chips .file")).to_have_text(["table-1.md", "table-1.md version 2", "table-1.md version 3"])
    viewer.get_by_label("Version").select_option("1")
    expect(viewer).to_contain_text("Written by the model in turn 1")
    assert downloaded(page, viewer, "table-1.md").decode() == PLAN


def test_a_tools_picture_is_shown_and_its_web_page_stays_text(page, site, make_agent):
    def make() -> list[File]:
        """Make them."""
        return [File("chart.png", RED), File("logo.svg", '<svg onload="alert(1)"/>'), File("data.bin", b"\0\xff")]

    agent = make_agent(call("make"), "Made.", tools=[make])
    agent.send("Make them", session_id="s")
    site.serve(agent, page, "session=s")
    button(page, "chart.png").click()
    expect(page.locator(".viewer img")).to_have_attribute("src", f"data:image/png;base64,{encoded(RED)}")
    button(page, "logo.svg").click()
    expect(page.locator(".viewer pre")).to_have_text('<svg onload="alert(1)"/>')
    button(page, "data.bin").click()
    expect(page.locator(".viewer")).to_contain_text("no text to show")
