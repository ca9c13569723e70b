"""Backslashes in a quoted string: escapes, or a Windows path that the model did not escape."""

import re

_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.S)
_ESCAPES = dict(zip("ntrbf/\\\"'", "\n\t\r\b\f/\\\"'", strict=True))
_CONTROLS = frozenset("ntrbf")
# "C:\new" is valid JSON. So are "A:\nyes", "Q:\nwhy" and "Plan C:\nrest", which mean their line breaks.
UNESCAPED_DRIVE = re.compile(r"""(?:(?<![^"'])[C-PR-Zc-h]:\\n|(?<![A-Za-z0-9\\])[C-Zc-h]:\\[trbf])[a-z]""")
_PATH = re.compile(r"""(?:[^\\]*?\b[A-Za-z]:|[^\\\s]*+)(?:\\{1,2}+[^\\<>:"|?]++)++\\{0,2}""", re.A)
_NOT_IN_A_PATH = re.compile(r"(?<!\\)\\(?:[nrt](?![a-z0-9._-])|u[0-9a-fA-F]{4})")


def unescape(body: str) -> str | None:
    """The string that was meant, or None if some backslashes are escapes and others are not."""
    codes = set(_ESCAPE.findall(body))
    stray = any(len(code) == 1 and code not in _ESCAPES for code in codes)
    if (stray or UNESCAPED_DRIVE.search(body)) and _PATH.fullmatch(body) and not _NOT_IN_A_PATH.search(body):
        return re.sub(r"(?<=[^\\])\\\\", r"\\", body.replace("\\\\\\\\", "\\\\").replace("\\'", "'"))
    if stray and codes & _CONTROLS:
        return None
    return _ESCAPE.sub(_character, body).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _character(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, match[0])
