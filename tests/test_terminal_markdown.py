import pytest
from rich.console import Console

from turnkeeper.cli.markdown import Reply


def drawn(text):
    """The text, and the part of it that is bold, italic or struck."""
    segments = list(Console(width=80).render(Reply(text)))
    marked = [s.text for s in segments if s.style and (s.style.bold or s.style.italic or s.style.strike)]
    return "".join(s.text for s in segments).strip(), "".join(marked).strip()


@pytest.mark.parametrize(
    ("text", "shown", "marked"),
    [
        ("**注意：**请保存", "注意：请保存", "注意："),
        ("这是**“重点”**内容，**(必读)**的", "这是“重点”内容，(必读)的", "“重点”(必读)"),
        ("**版本：**v2，**价格：**$5", "版本：v2，价格：$5", "版本：价格："),
        ("これは*「重要」*です", "これは「重要」です", "「重要」"),
        ("原价~~（99元）~~现价", "原价（99元）现价", "（99元）"),
        ("**先*保存*再退出。**好", "先保存再退出。好", "先保存再退出。"),
    ],
)
def test_emphasis_works_beside_wide_punctuation(text, shown, marked):
    assert drawn(text) == (shown, marked)


@pytest.mark.parametrize(
    "text",
    ["预计3~5天，最多7~9天", "见https://example.com/a，然后保存", "长 * 宽 * 高", "文件_名称_一", "a**(b)**c"],
)
def test_what_is_not_markup_stays_as_written(text):
    assert drawn(text) == (text, "")


def test_a_link_ends_before_a_chinese_comma():
    assert drawn("见[文档](https://example.com/a)，然后保存")[0] == "见文档 (https://example.com/a)，然后保存"
