"""Bytes as text."""

import re

import chardet
import webencodings  # type: ignore[import-untyped]
from bs4.dammit import EncodingDetector

from turnkeeper.files.formats.document import Unreadable

# With every encoding to choose from, a detector takes a short GBK or Western note for another script.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "cp1252")
_NOT_TEXT = "is not text in a known encoding. Save it as UTF-8."


def decode(data: bytes) -> str:
    # ASCII words are the same in both legacy encodings, and would outvote a few lines of Chinese.
    sample = data if b"\0" in data else b" ".join(word for word in data.split() if not word.isascii())
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    try:
        return _checked(data.decode(encoding or "utf-8"))
    except UnicodeDecodeError:
        raise Unreadable(_NOT_TEXT) from None


def decode_html(data: bytes) -> str:
    """A label means what it does to a browser: `iso-8859-1` is Windows-1252, and `gb2312` is GB18030."""
    label = EncodingDetector.find_declared_encoding(data, is_html=True) or ""
    encoding = webencodings.lookup(label)
    if encoding is None or encoding.name.startswith("utf-"):
        return decode(data)
    return _checked(webencodings.decode(data, "gb18030" if encoding.name == "gbk" else encoding)[0])


def _checked(text: str) -> str:
    if "\0" in text:
        raise Unreadable(_NOT_TEXT)
    return re.sub(r"\r\n?", "\n", text)
