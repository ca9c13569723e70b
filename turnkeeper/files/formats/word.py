"""A Word file as Markdown. Mammoth converts it, once what Mammoth would drop has been written out as plain runs."""

import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import mammoth  # type: ignore[import-untyped]

from turnkeeper.files.formats.document import Document, Section
from turnkeeper.files.formats.office import is_true, pack, unpack
from turnkeeper.files.formats.web_page import from_html

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_PART = re.compile(r"word/(document|footnotes|endnotes|numbering|styles)\d*\.xml")
_NOT_READ = {"oMath": "equation", "chart": "chart", "relIds": "diagram", "altChunk": "embedded document"}
_REMOVED = ("pPr/rPr/del", "pPr/rPr/moveFrom", "pPr/rPr/vanish")
_ESCAPED_LABEL = re.compile(r"^(\d+)\\(?=[.)])", re.MULTILINE)
_LEVELS = 9
_ROMAN = {"M": 1000, "CM": 900, "D": 500, "CD": 400, "C": 100, "XC": 90, "L": 50, "XL": 40}
_ROMAN |= {"X": 10, "IX": 9, "V": 5, "IV": 4, "I": 1}
_SERIES = {
    "ideographTraditional": "甲乙丙丁戊己庚辛壬癸",
    "decimalEnclosedCircle": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
    "decimalEnclosedCircleChinese": "①②③④⑤⑥⑦⑧⑨⑩",
}


def read(data: bytes) -> Document:
    parts = unpack(data)
    names = {match[1]: name for name in parts if (match := _PART.fullmatch(name))}
    trees = {kind: fromstring(parts[name]) for kind, name in names.items()}
    styles = trees.get("styles", Element(""))
    for style in styles:
        # The standard lets a style lack these two, and Mammoth does not.
        style.attrib = {f"{_W}type": "paragraph", f"{_W}styleId": "unnamed"} | style.attrib
    numbering = _Numbering(trees.pop("numbering", Element("")), styles)
    unread: set[str] = set()
    for kind, tree in trees.items():
        unread |= _write_out_runs(tree)
        for paragraph in list(_paragraphs(tree)):
            numbering.write_label(paragraph)
        parts[names[kind]] = tostring(tree, "utf-8")
    without_data = mammoth.images.img_element(lambda _: {"src": "data:,"})
    document = from_html(mammoth.convert_to_html(pack(parts), convert_image=without_data).value)
    gap = f"has {' and '.join(f'{kind}s' for kind in sorted(unread))}, which are not read." if unread else ""
    text = _ESCAPED_LABEL.sub(r"\1", document.sections[0].text)
    return Document((Section(text),), document.gap or gap)


def _write_out_runs(part: Element) -> set[str]:
    """Keep the values of fields, and drop hidden text. Returns the kinds of thing that have no text to keep."""
    unread = set()
    for element in list(part.iter()):
        name = element.tag.rpartition("}")[2]
        if name in ("fldSimple", "ruby", "rubyBase", "dir", "bdo"):
            element.tag = f"{_W}smartTag"  # A wrapper that Mammoth reads through.
        elif name == "r" and _is_on(element.find(f"{_W}rPr/{_W}vanish")):
            element[:] = element.findall(f"{_W}fldChar")
        elif name == "r" and (field := element.find(f"{_W}fldChar/{_W}ffData")) is not None:
            SubElement(element, f"{_W}t").text = _form_answer(field)
        elif name == "sdtPr":
            element.clear()  # Mammoth would replace a check box's ☒ with an input, which Markdown lacks.
        elif name in ("oMath", "oMathPara"):
            element.tag, element[:] = f"{_W}smartTag", [_run("[equation]")]
        if name in _NOT_READ:
            unread.add(_NOT_READ[name])
    return unread


def _form_answer(field: Element) -> str:
    """The state of a check box or a drop-down list. The answer in a text field is an ordinary run."""
    if (box := field.find(f"{_W}checkBox")) is not None:
        checked = box.find(f"{_W}checked")
        return "☒" if _is_on(box.find(f"{_W}default") if checked is None else checked) else "☐"
    entries = [entry.get(f"{_W}val", "") for entry in field.iter(f"{_W}listEntry")]
    chosen = int(_value(field, "ddList/result") or _value(field, "ddList/default") or 0)
    return entries[chosen] if chosen < len(entries) else ""


def _paragraphs(parent: Element) -> Iterator[Element]:
    """In reading order, less deleted and hidden ones. A text box is stored twice, and Mammoth reads its `Fallback`."""
    for element in parent:
        if element.tag == f"{_W}p" and all(_find(element, mark) is None for mark in _REMOVED):
            yield element
        if not element.tag.endswith("}Choice"):
            yield from _paragraphs(element)


class _Numbering:
    """Word stores no clause's number, only the rules to count by. HTML lists cannot express most of them."""

    def __init__(self, numbering: Element, styles: Element) -> None:
        self._styles = {style.get(f"{_W}styleId"): style for style in styles}
        self._lists = {each.get(f"{_W}numId"): each for each in numbering.findall(f"{_W}num")}
        definitions = numbering.findall(f"{_W}abstractNum")
        by_style = {style: each for each in definitions if (style := _value(each, "styleLink"))}
        self._definitions = {
            each.get(f"{_W}abstractNumId"): by_style.get(_value(each, "numStyleLink") or "", each)
            for each in definitions
        }
        self._counts: dict[Element, dict[int, int]] = defaultdict(dict)
        self._restarted: set[Element] = set()

    def write_label(self, paragraph: Element) -> None:
        if label := self._next_label(paragraph):
            # List 0 is no list, so Mammoth adds no number of its own.
            properties = paragraph.findall(f"{_W}pPr")[0]
            properties.insert(0, none := Element(f"{_W}numPr"))
            none.extend(Element(_W + name, {f"{_W}val": "0"}) for name in ("ilvl", "numId"))
            paragraph.insert(0, _run(f"{label} "))

    def _next_label(self, paragraph: Element) -> str:
        """Empty for a bullet, and for a paragraph that is in no list."""
        instance = self._lists.get(self._inherited(paragraph, "numId") or "")
        if instance is None or (definition := self._definitions.get(_value(instance, "abstractNumId"))) is None:
            return ""
        levels = {_depth(level): level for owner in (definition, instance) for level in owner.iter(f"{_W}lvl")}
        style = _value(paragraph, "pPr/pStyle")
        linked = next((depth for depth, level in levels.items() if style and _value(level, "pStyle") == style), 0)
        depth = int(self._inherited(paragraph, "ilvl") or linked)
        if depth not in levels:
            return ""
        starts = {depth: int(_value(level, "start") or 0) for depth, level in levels.items()}
        # Lists with one definition count on together, but for the first use of one that sets its own start.
        counts = self._counts[definition]
        for override in instance.findall(f"{_W}lvlOverride"):
            if start := _value(override, "startOverride"):
                starts[_depth(override)] = int(start)
                if _depth(override) == depth and override not in self._restarted:
                    self._restarted.add(override)
                    counts.pop(depth, None)
        counts[depth] = counts.get(depth, starts[depth] - 1) + 1
        for other, level in levels.items():
            if other < depth:
                counts.setdefault(other, starts[other])
            elif other > depth and depth < int(_value(level, "lvlRestart") or _LEVELS):
                counts.pop(other, None)
        if _value(levels[depth], "numFmt") == "bullet":
            return ""

        def numeral(mark: re.Match[str]) -> str:
            shown = int(mark[1]) - 1
            digits_only = shown not in levels or _is_on(_find(levels[depth], "isLgl"))
            return _numeral(counts.get(shown, 1), "" if digits_only else _value(levels[shown], "numFmt") or "")

        return re.sub(r"%([1-9])", numeral, _value(levels[depth], "lvlText") or "")

    def _inherited(self, paragraph: Element, name: str) -> str | None:
        """A numbering property of the paragraph, or else of its style or of a style that that is based on."""
        owner: Element | None = paragraph
        seen = set()
        while owner is not None and owner not in seen:
            if value := _value(owner, f"pPr/numPr/{name}"):
                return value
            seen.add(owner)
            owner = self._styles.get(_value(owner, "pPr/pStyle") or _value(owner, "basedOn") or "")
        return None


def _numeral(number: int, form: str) -> str:
    """In digits, if the form is unknown or has no way to write the number."""
    if form == "none":
        return ""
    if 0 < number <= len(_SERIES.get(form, "")):
        return _SERIES[form][number - 1]
    if not 0 < number < 1000:
        return str(number)
    if form.endswith("Letter"):
        letters = chr(ord("A") + (number - 1) % 26) * ((number + 25) // 26)
        return letters.lower() if form == "lowerLetter" else letters
    if form.endswith("Roman"):
        letters = ""
        for letter, worth in _ROMAN.items():
            times, number = divmod(number, worth)
            letters += letter * times
        return letters.lower() if form == "lowerRoman" else letters
    if form.startswith(("chineseCounting", "taiwaneseCounting", "japaneseCounting")):
        places = zip(f"{number:03}", ("百", "十", ""), strict=True)
        written = "".join("零" if digit == "0" else " 一二三四五六七八九"[int(digit)] + unit for digit, unit in places)
        return re.sub("^一十", "十", written.strip("零"))
    return f"{number:02}" if form == "decimalZero" else str(number)


def _run(text: str) -> Element:
    run = Element(f"{_W}r")
    SubElement(run, f"{_W}t").text = text
    return run


def _find(element: Element, path: str) -> Element | None:
    return element.find("/".join(_W + name for name in path.split("/")))


def _value(element: Element, path: str) -> str | None:
    return None if (found := _find(element, path)) is None else found.get(f"{_W}val")


def _depth(level: Element) -> int:
    return int(level.get(f"{_W}ilvl", 0))


def _is_on(switch: Element | None) -> bool:
    return switch is not None and is_true(switch.get(f"{_W}val", "1"))
