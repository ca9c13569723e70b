import io
import re
from datetime import datetime
from zipfile import ZipFile

import pytest
from openpyxl import Workbook

from support.documents import docx, run, workbook, xlsx
from support.pdfs import pdf
from turnkeeper.files.formats import Unreadable, read, read_text


def lines(data, suffix):
    """Without blank lines, and without the rule under a table's column names."""
    return [line for line in read_text(f"a{suffix}", data).splitlines() if line and not line.startswith("| ---")]


MISREAD = pytest.mark.xfail(reason="chardet takes so few non-English letters for those of another code page")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "gbk") for text in ("预算", "朱镕基说：“好”", "Todo: 下周讨论预算, then call the bank")),
        *(
            (text, "cp1252")
            for text in ("Café", "It’s €5 – “cheap”", "Total £20", "Größe der Tür: 2 m", "Add ½ cup of crème fraîche")
        ),
        ("Возврат в течение месяца", "cp1251"),
        ("Zwrot możliwy w ciągu miesiąca", "cp1250"),
        ("한 달 안에 반품할 수 있습니다", "cp949"),
        ("一個月內可以退貨", "big5"),
        ("返品は一か月以内です", "cp932"),
        ("Επιστροφή σε έναν μήνα", "cp1253"),
        *(("预算上报", encoding) for encoding in ("utf-16", "utf-32", "utf-8-sig")),
        ("Plain text here", "utf-16-le"),
        ("\x1b[1mé\x1b[0m", "utf-8"),
        pytest.param("word " * 50_000 + "café", "utf-8", id="late"),
        pytest.param("Todo: call 李娜 about the invoice", "gbk", marks=MISREAD),
        pytest.param("These notes are mostly in English. " * 50 + "下周讨论预算", "gbk", id="mixed", marks=MISREAD),
        pytest.param("Größe: 5 µm", "cp1252", marks=MISREAD),
        pytest.param("½ cup", "cp1252", marks=MISREAD),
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
    monkeypatch.setattr("turnkeeper.files.formats.office._MAX_UNPACKED_MEGABYTES", 1)
    with pytest.raises(Unreadable, match="unpacks to more than 1 MB"):
        read(docx(" " * 2**21), ".docx")


def test_a_workbook_gives_every_sheet_with_the_values_that_its_cells_mean():
    book = Workbook()
    book.active.append(["Day", None, "Share", "Code", "Sum"])
    book.active.append([datetime(2026, 3, 4), 0.1 + 0.2, 0.15, 42, "=B2*2"])
    book.active["C2"].number_format, book.active["D2"].number_format = "0%", "00000"
    book.create_sheet("Empty")
    book.create_sheet("预算").append(["a|b\nc", 13800138000])
    assert lines(xlsx(book), ".xlsx") == [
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


def clause(text, depth=0, list_id=1):
    return (
        f'<w:p><w:pPr><w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{list_id}"/></w:numPr></w:pPr>{run(text)}</w:p>'
    )


def numbering(*levels, start=1):
    """List 2 counts on from list 1, and list 3 starts again at 7."""
    rules = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="{start}"/><w:numFmt w:val="{form}"/>'
        f'<w:lvlText w:val="{text}"/></w:lvl>'
        for depth, (form, text) in enumerate(levels)
    )
    again = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="7"/></w:lvlOverride>'
    return f'<w:abstractNum w:abstractNumId="0">{rules}</w:abstractNum>' + "".join(
        f'<w:num w:numId="{number}"><w:abstractNumId w:val="0"/>{more}</w:num>'
        for number, more in enumerate(("", "", again), 1)
    )


def test_clauses_have_the_numbers_that_word_shows():
    deleted = clause("").replace("</w:pPr>", "<w:rPr><w:del/></w:rPr></w:pPr>")
    body = [clause("Rent"), f"<w:p>{run('Monthly.')}</w:p>", clause("Due", 1), clause("Late", 2), deleted]
    body += [clause("Pets", list_id=2), clause("Cats", 1), clause("Annex", list_id=3), clause("Keys", list_id=3)]
    rules = numbering(("decimal", "%1."), ("decimal", "%1.%2"), ("lowerLetter", "(%3)"))
    assert lines(docx("".join(body), numbering=rules), ".docx") == [
        *("1. Rent", "Monthly.", "1.1 Due", "(a) Late", "2. Pets", "2.1 Cats", "7. Annex", "8. Keys")
    ]


@pytest.mark.parametrize(
    ("form", "number", "shown"),
    [
        *(("chineseCounting", *each) for each in ((10, "十"), (12, "十二"), (105, "一百零五"), (110, "一百一十"))),
        ("upperRoman", 49, "XLIX"),
        ("lowerLetter", 28, "bb"),
        ("decimalZero", 3, "03"),
        ("ideographTraditional", 2, "乙"),
        ("unheardOf", 5, "5"),
    ],
)
def test_a_clause_is_numbered_in_its_own_script(form, number, shown):
    data = docx(clause("租金"), numbering=numbering((form, "第%1条"), start=number))
    assert lines(data, ".docx") == [f"第{shown}条 租金"]


def test_a_heading_takes_its_number_from_its_style():
    styles = (
        '<w:style w:styleId="Base"><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr>'
        "</w:style>"
        '<w:style w:type="paragraph" w:styleId="Heading1"><w:basedOn w:val="Base"/></w:style>'
    )
    body = "".join(f'<w:p><w:pPr><w:pStyle w:val="Heading1"/></w:pPr>{run(text)}</w:p>' for text in ("Aim", "Cost"))
    data = docx(body, numbering=numbering(("upperRoman", "Part %1")), styles=styles)
    assert lines(data, ".docx") == ["# Part I Aim", "# Part II Cost"]


def test_a_word_form_gives_its_answers_and_no_hidden_text():
    def field(state, code):
        return (
            f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData>{state}</w:ffData></w:fldChar></w:r>'
            f'<w:r><w:instrText>{code}</w:instrText></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'
        )

    entries = '<w:result w:val="1"/><w:listEntry w:val="Cash"/><w:listEntry w:val="Card"/>'
    answers = [
        f'<w:fldSimple w:instr="DOCPROPERTY Fee">{run("25 EUR")}</w:fldSimple>' + run("secret", "<w:vanish/>"),
        field(f"<w:ddList>{entries}</w:ddList>", "FORMDROPDOWN"),
        field('<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>', "FORMCHECKBOX"),
        field('<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>', "FORMCHECKBOX"),
        f"<w:r><w:ruby><w:rt>{run('hàn')}</w:rt><w:rubyBase>{run('汉')}</w:rubyBase></w:ruby></w:r>",
    ]
    data = docx("".join(f"<w:p>{answer}</w:p>" for answer in answers))
    assert lines(data, ".docx") == ["25 EUR", "Card", "☒", "☐", "汉"]


def test_an_equation_is_said_to_be_unread():
    equation = '<oMath xmlns="http://schemas.openxmlformats.org/officeDocument/2006/math"/>'
    assert lines(docx(f"<w:p>{run('Area: ')}{equation}</w:p>"), ".docx") == [
        *("Area: [equation]", "[a.docx has equations, which are not read.]")
    ]


@pytest.mark.parametrize(
    ("field", "shown"),
    [
        ({"FT": "/Tx", "V": "4,250 元"}, "Amount: [box: 4,250 元]"),
        ({"FT": "/Tx", "V": "9", "TU": "Total"}, "Amount: [Total: 9]"),
        ({"FT": "/Tx", "V": "9", "Rect": [10, 70, 60, 90]}, "Amount: [box: 9]"),
        ({"FT": "/Tx", "V": "9", "Rect": [10, 250, 60, 270]}, "Amount:\n[box: 9]"),
        ({"FT": "/Ch", "V": "2", "Opt": [["1", "Low"], ["2", "High"]]}, "Amount: [box: High]"),
        ({"FT": "/Btn", "V": "/Yes", "AS": "/Yes", "AP": {"N": {"Yes": {}}}}, "Amount: [☒]"),
        ({"FT": "/Btn", "V": "/Off", "AS": "/Off", "AP": {"N": {"Yes": {}}}}, "Amount: [☐]"),
        ({"Subtype": "/FreeText", "Contents": "typed on top"}, "Amount: [typed on top]"),
        ({"FT": "/Tx", "V": "hidden", "F": 2}, "Amount:"),
        ({"FT": "/Tx"}, "Amount:"),
    ],
)
def test_a_pdf_form_gives_each_answer_by_its_label(field, shown):
    assert read_text("a.pdf", pdf("Amount:", field=field)) == shown


@pytest.mark.parametrize("algorithm", ["RC4-128", "AES-128", "AES-256"])
def test_a_pdf_that_only_restricts_editing_is_read(algorithm):
    assert read_text("a.pdf", pdf("Seven years", password="", algorithm=algorithm)) == "Seven years"


def test_what_a_workbook_hides_is_left_out_and_said_to_be():
    book = workbook([["Name", "Pay", "Team"], ["Ann", 900, "Sales"], ["Bo", 800, "Gone"], ["Cy", 700, "Desk"]])
    book.active.column_dimensions["B"].hidden = book.active.row_dimensions[3].hidden = True
    for state in ("hidden", "veryHidden"):
        book.create_sheet(state).append(["secret"])
        book[state].sheet_state = state
    *table, note = lines(xlsx(book), ".xlsx")
    assert table == ["Sheet: Sheet", "| Name | Team |", "| Ann | Sales |", "| Cy | Desk |"]
    assert "hidden columns and rows and sheets" in note


@pytest.mark.parametrize(
    ("below", "headers"),
    [
        ("\nUnpaid\nCustomer,Debt\nAnn,5", ["| Customer | Debt |"]),
        ("\nCustomer,Debt\nAnn,5", ["| Customer | Debt |"]),
        ("Unpaid\nCustomer,Debt\nAnn,5", ["| Customer | Debt |"]),
        ("\nShop,2025,2026\nAnn,5,6", ["| Shop | 2025 | 2026 |"]),
        ("\nStaff\nName,Team\nAnn,Sales", ["| Name | Team |"]),
        ("\nJune,6100\nJuly,10", []),
        ("\nSummer\nJune,6100\nJuly,10", []),
        ("June,unknown\nJuly,10", []),
    ],
)
def test_a_second_table_has_its_own_column_names_and_a_gap_in_one_does_not(below, headers):
    text = f"Month,Income\nMay,5200\n{below}"
    sheet = xlsx(workbook(line.split(",") for line in text.splitlines()))
    for shown in (read_text("a.csv", text.encode()).splitlines(), read_text("a.xlsx", sheet).splitlines()):
        assert [shown[i - 1] for i, line in enumerate(shown) if "---" in line] == ["| Month | Income |", *headers]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Name, first;Price, net\nKoch, Bo;2,75", ["| Name, first | Price, net |", "| Koch, Bo | 2,75 |"]),
        ("Name,Tags\nBo,a;b\nCy,c;d", ["| Name | Tags |", "| Bo | a;b |", "| Cy | c;d |"]),
        ("Price\n2,75\n1.003,5", ["| Price |", "| 2,75 |", "| 1.003,5 |"]),
        (",a\n0,5", ["|  | a |", "| 0 | 5 |"]),
    ],
)
def test_a_csv_file_is_split_at_its_delimiter_alone(text, expected):
    assert lines(text.encode(), ".csv") == expected


def test_column_names_that_span_columns_stay_the_header():
    shown = read_text("a.csv", b",East,,West,\nMay,1,2,3,4\nJune,5,6,7,8")
    assert shown.startswith("|  | East |  | West |  |\n| --- |")


def test_a_workbook_saved_as_strict_open_xml_reads_the_same():
    usual, strict = xlsx(workbook([["Name", "Pay"], ["Ann", 900]])), io.BytesIO()
    namespace = rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006"
    with ZipFile(io.BytesIO(usual)) as archive, ZipFile(strict, "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, re.sub(namespace, rb"purl.oclc.org/ooxml/\1", archive.read(name)))
    assert read_text("a.xlsx", strict.getvalue()) == read_text("a.xlsx", usual)


def test_a_far_off_cell_adds_one_row_and_one_column():
    book = workbook([["a", "b"], [1, 2]])
    book.active["XFD1048576"] = "end"
    assert lines(xlsx(book), ".xlsx")[-1] == "|  |  | end |"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.pptx", b"PK", "a.pptx is of a kind that is not read.*docx"),
        ("a.txt", b" \n", "a.txt holds no text"),
        ("a.csv", b"a," * 5000 + b"\n1,2" * 5000, "a.csv has a sheet of more than 20 million cells"),
    ],
    ids=["kind", "empty", "cells"],
)
def test_a_file_without_usable_text_is_refused_by_name(name, data, cause):
    with pytest.raises(Unreadable, match=cause):
        read_text(name, data)
