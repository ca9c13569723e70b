"""HTML as Markdown."""

import re

import webencodings  # type: ignore[import-untyped]
from bs4.dammit import EncodingDetector
from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

from turnkeeper.common.text import one_line
from turnkeeper.files.formats.document import Document, Section
from turnkeeper.files.formats.text import checked_text, decode

_FRONT_MATTER = re.compile(r"\A---\n(?:.+\n)*?---\n")
_MARKDOWN = ConversionOptions(
    sup_symbol="^",
    sub_symbol="~",
    compact_tables=True,
    inline_data_media="alt_text_only",
    strip_tags=["b", "strong", "i", "em", "mark"],  # Their asterisks would split a word.
    preprocessing=PreprocessingOptions(enabled=False),  # It drops forms and navigation.
)


def read(data: bytes) -> Document:
    """A declared charset means what it does to a browser: `iso-8859-1` is Windows-1252, and `gb2312` is GB18030."""
    encoding = webencodings.lookup(EncodingDetector.find_declared_encoding(data, is_html=True) or "")
    if encoding is None or encoding.name.startswith("utf-"):
        return from_html(decode(data))
    return from_html(checked_text(webencodings.decode(data, "gb18030" if encoding.name == "gbk" else encoding)[0]))


def from_html(html: str) -> Document:
    result = convert(html, _MARKDOWN)
    title = result.metadata.document.title if result.metadata else None
    text = "\n\n".join(filter(None, (title, _FRONT_MATTER.sub("", result.content or "").strip("\n"))))
    gap = f"was read only in part ({one_line(result.warnings[0].message, 120)})" if result.warnings else ""
    return Document((Section(text),), gap)
