import io
import zipfile
from datetime import datetime

import pytest
from openpyxl import Workbook

from turnkeeper.files.formats import Unreadable, read_text
from turnkeeper.files.formats.readers import read

WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def lines(data, suffix):
    """Without blank lines, and without the rule under a table's column names."""
    return [line for line in read_text(f"a{suffix}", data).splitlines() if line and not line.startswith("| ---")]


def docx(body):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", f'<w:document xmlns:w="{WORD}"><w:body>{body}</w:body></w:document>')
    return file.getvalue()


def run(text, style=""):
    return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "gbk") for text in ("预算", "朱镕基说：“好”", "Todo: call 李娜 about the invoice")),
        *((text, "cp1252") for text in ("Café", "It’s €5 – “cheap”", "Total £20", "Größe: 5 µm", "½ cup")),
        pytest.param("These notes are mostly in English. " * 50 + "下周讨论预算", "gbk", id="mixed"),
        *(("预算上报", encoding) for encoding in ("utf-16", "utf-32", "utf-8-sig")),
        ("Plain text here", "utf-16-le"),
        ("\x1b[1mé\x1b[0m", "utf-8"),
        pytest.param("word " * 50_000 + "café", "utf-8", id="late"),
    ],
)
def test_text_is_read_in_the_encoding_that_it_was_saved_in(text, encoding):
    assert lines(text.encode(encoding), ".txt") == [text]


@pytest.mark.parametrize(
    ("label", "encoding", "text"),
    [
        ("iso-8859-1", "cp1252", "“€5”"),
        ("gb2312", "gb18030", "朱镕基𠮷"),
        ("Shift_JIS", "cp932", "①髙橋"),
        ("utf-16", "utf-8", "é"),
        ("gb2312", "utf-8-sig", "预算"),
        ("nonsense", "utf-8", "预算"),
    ],
)
def test_an_html_label_means_what_it_does_to_a_browser(label, encoding, text):
    assert lines(f'<meta charset="{label}"><p>{text}'.encode(encoding), ".html") == [text]


def test_html_gives_what_a_reader_sees():
    page = (
        '<title>Menu</title><meta name="robots" content="all"><style>p{}</style><script>secret()</script><!-- no -->'
        "<h1>预算</h1>Fi<b>sh</b>\n&amp; chips<p>10<sup>3</sup> mg H<sub>2</sub>O<p hidden>gone</p>"
        '<table><tr><td>a<td>b</table><pre>if x:\n    y</pre><img alt="A cat" src="data:image/png;base64,AAAA">'
    )
    assert lines(page.encode(), ".HTML") == [
        *("Menu", "# 预算", "Fish & chips", "10^3^ mg H~2~O", "| a | b |"),
        *("```", "if x:", "    y", "```", "A cat"),
    ]


def test_html_nested_too_deeply_to_read_says_so():
    assert "only in part" in read(b"Top" + b"<div>" * 5000 + b"Deep", ".html").gap


def test_a_word_file_gives_its_paragraphs_tables_and_accepted_changes():
    dose = run("Do") + run("se 10", "<w:b/>") + run("3", '<w:vertAlign w:val="superscript"/>')
    changed = f"<w:ins>{run('新')}</w:ins><w:del><w:r><w:delText>旧</w:delText></w:r></w:del>"
    cells = "".join(f"<w:tc><w:p>{run(text)}</w:p></w:tc>" for text in "ab")
    data = docx(f"<w:p>{dose}</w:p><w:p>{changed}</w:p><w:tbl><w:tr>{cells}</w:tr></w:tbl>")
    assert lines(data, ".docx")[:3] == ["Dose 10^3^", "新", "| a | b |"]


def test_an_archive_that_unpacks_past_the_limit_is_refused_unread(monkeypatch):
    monkeypatch.setattr("turnkeeper.files.formats.readers._MAX_UNPACKED_MEGABYTES", 1)
    with pytest.raises(Unreadable, match="unpacks to more than 1 MB"):
        read(docx(" " * 2**21), ".docx")


def test_a_workbook_gives_every_sheet_with_the_values_that_its_cells_mean():
    book, file = Workbook(), io.BytesIO()
    book.active.append(["Day", None, "Share", "Code", "Sum"])
    book.active.append([datetime(2026, 3, 4), 0.1 + 0.2, 0.15, 42, "=B2*2"])
    book.active["C2"].number_format, book.active["D2"].number_format = "0%", "00000"
    book.create_sheet("Empty")
    book.create_sheet("预算").append(["a|b\nc", 13800138000])
    book.save(file)
    assert lines(file.getvalue(), ".xlsx") == [
        *("Sheet: Sheet", "| Day |  | Share | Code | Sum |", "| 2026-03-04 | 0.3 | 15% | 00042 | =B2*2 |"),
        *("Sheet: 预算", "| a\\|b c | 13800138000 |"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk", "utf-16"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", ", "])
def test_a_csv_file_reads_the_same_however_it_was_saved(delimiter, encoding):
    text = '姓名~备注~金额\r\n张三~"a, b; ""c""\nd"~007\r\n~~\r\n李四~~1.5\r\n'.replace("~", delimiter)
    expected = ["| 姓名 | 备注 | 金额 |", '| 张三 | a, b; "c" d | 007 |', "| 李四 |  | 1.5 |"]
    assert lines(text.encode(encoding), ".csv") == expected


def test_differences_that_no_reader_sees_are_dropped():
    assert lines("Cafe\u0301\xa0au lait  \r\n".encode(), ".txt") == ["Café au lait"]
    assert lines(b"sep=;\na;b\n1;2", ".csv") == ["| a | b |", "| 1 | 2 |"]


def test_a_stray_quote_in_a_csv_file_loses_no_row():
    assert lines(b'a,b\n"1,2\n3,4\n', ".csv") == ["a,b", '"1,2', "3,4"]
