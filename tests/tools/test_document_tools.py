import os
import re

import pytest

from support.documents import workbook, xlsx
from support.pdfs import pdf
from turnkeeper.tools import read_document, search_documents


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "notes"
    (path / "2026").mkdir(parents=True)
    (path / "2026" / "plan.md").write_text("# Plan\n\nWe launched the rocket in May.")
    (path / "会议.txt").write_text("下周讨论预算问题，还要喂猫。", encoding="utf-8")
    (path / "天气.txt").write_text("天气预报说明天下雨。", encoding="utf-8")
    return path


@pytest.fixture
def search(run_tool, folder):
    return lambda query: run_tool(search_documents, {"query": query}, documents_dir=folder).result


@pytest.fixture
def read(run_tool, folder):
    return lambda path, part=1, **more: run_tool(
        read_document, {"path": path, "part": part}, documents_dir=folder, **more
    )


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("when was the launch?", "2026/plan.md"),
        ('"rocket" AND (NEAR* -', "2026/plan.md"),
        ("预算", "会议.txt"),
        ("猫", "会议.txt"),
        ("会议", "会议.txt"),
    ],
)
def test_the_best_passage_comes_first_with_its_file(search, query, name):
    assert search(query).startswith(f"From {name} (part 1):")


@pytest.mark.parametrize("query", ["zebra", "", "?!"])
def test_a_miss_lists_the_documents(search, query):
    assert re.match(r"No document matches.*2026/plan\.md", search(query))


def test_the_index_follows_the_folder(search, folder):
    file = folder / "new.md"
    assert "From" not in search("otter")
    file.write_text("An otter.")
    assert "From new.md" in search("otter")
    before = file.stat()
    file.write_text("An eagle.")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "From" not in search("otter") and "From new.md" in search("eagle")
    file.unlink()
    assert "new.md" not in search("eagle")


def test_a_pdf_is_cited_by_page_and_a_page_without_text_is_named(search, read, folder):
    (folder / "report.pdf").write_bytes(pdf("Opening", "", "The walrus budget"))
    gap = "report.pdf has no readable text on page 2. A scanned page needs OCR."
    assert search("walrus") == f"From report.pdf, page 3 (part 2):\nThe walrus budget\n\nNot searched:\n{gap}"
    assert read("report.pdf", 2).result == f"From report.pdf, page 3 (part 2 of 2):\nThe walrus budget\n\n[{gap}]"


def test_a_row_far_down_a_table_is_found_with_its_column_names(search, read, folder):
    rows = "".join(f"item{number},{number},stock\n" for number in range(500))
    (folder / "stock.csv").write_text(f"Stock list\n\nName,Count,Place\n{rows}")
    for result in (search("item400"), read("stock.csv", 2).result):
        assert result.splitlines()[1] == "| Name | Count | Place |" and result.count("| Name |") == 1
    assert "| item400 | 400 | stock |" in search("item400")


def test_a_row_of_a_second_table_is_found_with_its_own_column_names(search, folder):
    debts = [[f"Shop {number}", number] for number in range(200)]
    rows = [["Month", "Income"], ["May", 5200], [], ["Unpaid"], ["Customer", "Debt"], *debts, ["Zelkova", 9400]]
    (folder / "accounts.xlsx").write_bytes(xlsx(workbook(rows)))
    assert "| Customer | Debt |" in (found := search("Zelkova")) and "Income" not in found


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_a_file_saved_on_windows_reads_the_same(read, folder, encoding):
    (folder / "a.txt").write_bytes("Café\r\n预算\r\n".encode(encoding))
    assert read("a.txt").result == "From a.txt (part 1 of 1):\nCafé\n预算"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("binary.txt", bytes(range(256)), "is not text"),
        ("slides.pptx", b"PK", "is of a kind that is not read"),
        ("locked.docx", b"\xd0\xcf\x11\xe0", "needs a password"),
        ("broken.xlsx", b"PK", "cannot be read"),
        ("broken.pdf", b"%PDF-1.4 nothing", "cannot be read"),
        ("scan.pdf", pdf(""), "holds no text"),
        ("locked.pdf", pdf("Text", password="x"), "needs a password"),
    ],
    ids=["binary", "kind", "office", "zip", "damaged", "scan", "locked"],
)
def test_an_unreadable_file_is_named_and_the_rest_work(search, read, folder, name, content, cause):
    (folder / name).write_bytes(content)
    for result in (search("rocket"), search("rocket in May")):
        assert "From 2026/plan.md" in result and f"{name} {cause}" in result
    assert f"{name} {cause}" in read(name).result


def test_huge_files_and_pipes_are_refused_unread(search, folder):
    with (folder / "huge.txt").open("wb") as file:
        file.truncate(26 * 2**20)
    os.mkfifo(folder / "pipe.txt")
    result = search("rocket")
    assert "huge.txt is larger than 25 MB" in result and "pipe.txt is not a regular file" in result


def test_no_path_or_link_leads_outside_or_to_hidden_files(search, read, folder, tmp_path):
    outside = tmp_path / "notes-private"
    outside.mkdir()
    for file in (outside / "diary.txt", folder / ".hidden.txt"):
        file.write_text("classified")
    (folder / "link.txt").symlink_to(outside / "diary.txt")
    (folder / "peek.txt").symlink_to(folder / ".hidden.txt")
    (folder / "loop.txt").symlink_to(folder / "loop.txt")
    (folder / "door").symlink_to(outside)
    assert "classified" not in search("classified")
    paths = ["../notes-private/diary.txt", str(outside / "diary.txt"), "link.txt", "door/diary.txt"]
    for path in [*paths, ".hidden.txt", "peek.txt", "loop.txt"]:
        result = read(path)
        assert result.status == "error" and "classified" not in result.result


def test_a_name_without_its_folder_works_unless_it_is_ambiguous(read, folder):
    assert "rocket" in read("Plan.md").result
    (folder / "2025").mkdir()
    (folder / "2025" / "plan.md").write_text("Old")
    assert "Give one of these: 2025/plan.md, 2026/plan.md" in read("plan.md").result


def test_parts_fit_a_result_and_lose_nothing(search, read, folder):
    lines = [f"Line {number} of the long note." for number in range(100)]
    (folder / "long.md").write_text("\n".join(lines))
    results = [read("long.md", part, max_result_chars=1400).result for part in (1, 2, 3, 4)]
    assert [line for result in results for line in result.splitlines() if line.startswith("Line")] == lines
    assert max(map(len, results)) <= 1400
    assert results[0].endswith("[For more, read part 2.]") and "from 1 to 3" in results[3]
