"""Getting edits from a small model, which cannot be left to call the edit tool.

It writes only the rows or sentences that change, old and new, under a schema that lists the real ones. Code turns
those into edits, and leaves out any change that the message gives no ground for.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from operator import ne
from typing import Any

from turnkeeper.common.words import keywords
from turnkeeper.exchange import PromptMessage
from turnkeeper.files.documents import similarity
from turnkeeper.files.edits import TOP, Edit, label
from turnkeeper.files.mentions import Mentions
from turnkeeper.files.tables import Row, Table, parse, tables_of

Schema = dict[str, Any]
Prompt = tuple[PromptMessage, ...]
Written = Mapping[str, str]
"""One change as the model wrote it."""

_TEXT: Schema = {"type": "string"}
_WHOLE_UP_TO = 40
_PARTS_OF_A_LONG_ONE = 8
_STILL_THE_SENTENCE = 0.2
_RETYPE = (
    "You edit tables. Make the change that the user's message calls for, leave all else as it is, "
    "and reply with the updated table only."
)
# A full stop after a short capitalised word, as in "Ms. Okafor" or "J. Smith", seldom ends a sentence.
_SENTENCE = re.compile(
    r"\S.*?(?:(?:[!?]|(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\b[A-Z][a-z]{2})\.)(?=\s+[^a-z\d\s])|[。！？]|(?=\s*$))", re.M
)


def fields(**properties: Schema) -> Schema:
    """Choose names that are in alphabetical order, which Ollama imposes for some models."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


class Revision(ABC):
    """One request for a change to one document. `narrow` lets the model change only parts that the request mentions."""

    kind: str
    _instructions: str
    _examples: Sequence[tuple[str, str, Sequence[Mapping[str, Any]]]]
    """A document, a request and the changes. They are far from any real subject, since a small model copies."""

    def __init__(self, request: str, parts: Sequence[str], narrow: bool) -> None:
        self.request, self._mentions = request, Mentions(request)
        self.mentioned = self._mentions.best(parts)
        self._offered = list(dict.fromkeys((narrow and self.mentioned) or parts))
        self.is_question = request.rstrip().endswith(("?", "？", "؟"))
        """It may be a polite request, but the model can decline it, and only its own words may go into a table."""
        self.second_try: tuple[Prompt, Schema | None] | None = None
        """Set by `edits` when the model's answer was a known slip: a narrower question."""

    @property
    @abstractmethod
    def shown(self) -> str:
        """The document, or those parts of a long one that the request may mean."""

    @abstractmethod
    def _shapes(self) -> list[Schema]: ...

    @abstractmethod
    def _edits(self, changes: Sequence[Written]) -> Iterator[Edit]: ...

    @property
    def schema(self) -> Schema:
        limits = {"minItems": 0 if self.is_question else 1, "maxItems": len(self._offered) + 4}
        return {"type": "array", "items": {"anyOf": self._shapes()}, **limits}

    def prompt(self, ending: str = "") -> Prompt:
        messages = [PromptMessage("system", (self._instructions,))]
        for shown, request, changes in self._examples:
            messages.append(PromptMessage("user", (f"{shown}\n\nMessage: {request}".lstrip(),)))
            messages.append(PromptMessage("assistant", (json.dumps(changes, ensure_ascii=False),)))
        return (
            *messages,
            PromptMessage("user", tuple(filter(None, (self.shown, "\n\nMessage: ", self.request, ending)))),
        )

    def edits(self, reply: str) -> list[Edit]:
        """Empty if the reply is unreadable, or changes nothing that the request gives ground for."""
        try:
            changes = json.JSONDecoder().raw_decode(reply, reply.index("["))[0]
            return list(self._edits(self._grounded([{k: _as_text(v) for k, v in c.items()} for c in changes])))
        except (ValueError, LookupError, AttributeError, RecursionError):  # A server may not enforce the schema.
            return []

    def _grounded(self, changes: Sequence[Written]) -> list[Written]:
        """A small model goes on after doing what was asked. So a further change needs its own words in the request."""
        kept: list[Written] = []
        covered: frozenset[str] = frozenset()
        shared = [(change, self._mentions.within(" ".join(change.values()))) for change in changes]
        # Those with the least ground come last: a column's name says little.
        for change, terms in sorted(shared, key=lambda pair: (not pair[1], "sort_by" in pair[0])):
            repeats = change in kept or ("old" in change and any(change["old"] == each.get("old") for each in kept))
            if not (repeats or terms < covered or change.get("old", 0) == change.get("updated")):
                kept.append(change)
                covered |= terms
        return kept


class TableRevision(Revision):
    kind = "table"
    _instructions = (
        "You edit a table. For each message, list only the rows that change, as JSON. "
        'You may also use "sort_by" a column, or "move" a row.'
    )
    _examples = (
        (
            "Kiln | Glaze | Hours\nNorth | blue | 6\nSouth | red | 9",
            "Cancel the blue, we'll use green there.",
            [{"old": "North | blue | 6", "updated": "North | green | 6"}],
        ),
        ("", "South is out of use.", [{"old": "South | red | 9", "updated": ""}]),
        ("", "East fires too, grey for 5 hours.", [{"add": {"Kiln": "East", "Glaze": "grey", "Hours": "5"}}]),
        ("", "Lose the hours.", [{"old": "Kiln | Glaze | Hours", "updated": "Kiln | Glaze"}]),
        (
            "货 | 船 | 箱\n羊毛 | 海燕号 | 12\n木材 | 白鲸号 | 30",
            "木材是45箱，羊毛不运了",
            [
                {"old": "木材 | 白鲸号 | 30", "updated": "木材 | 白鲸号 | 45"},
                {"old": "羊毛 | 海燕号 | 12", "updated": ""},
            ],
        ),
    )

    def __init__(self, table: Table, rows: Sequence[Row], request: str, narrow: bool) -> None:
        self._table, self._rows = table, {label(row): row for row in reversed(rows)}
        self._labels = [label(row) for row in rows]
        self._to_retype: Row | None = None
        super().__init__(request, self._labels, narrow)

    @property
    def shown(self) -> str:
        return "\n".join([label(self._table.header), *self._labels])

    @property
    def _new_row(self) -> Schema:
        return fields(add=fields(**dict.fromkeys(_names(self._table.header.cells), _TEXT)))

    def _shapes(self) -> list[Schema]:
        header = self._table.header
        move = [fields(move={"enum": self._offered}, under={"enum": [*self._rows, TOP]})] if self._rows else []
        named = [column for column in header.cells if self._mentions.within(column)]
        sort = [fields(sort_by={"enum": named}, way={"enum": ["ascending", "descending"]})] if named else []
        return [
            fields(old={"enum": [*self._offered, label(header)]}, updated=_TEXT),
            self._new_row,
            *sort,
            *move * bool(self.mentioned),
        ]

    def _grounded(self, changes: Sequence[Written]) -> list[Written]:
        """Handed a message that is not about the table, a small model makes up rows for it."""
        kept = super()._grounded(changes)
        is_doubtful = self.is_question or (len(kept) > 1 and any("add" in change for change in kept))
        if is_doubtful and not any(self._mentions.within(" ".join(change.values())) for change in kept):
            return []
        return [change for change in kept if not self._puts_a_value_in_the_header(change, kept)]

    def _puts_a_value_in_the_header(self, change: Written, changes: Sequence[Written]) -> bool:
        """Told "Ann's age is 16", it changes her row, and also the column's name to 16."""
        if change.get("old") != label(self._table.header):
            return False
        values = {cell for each in changes if each is not change for cell in _cells(each.get("updated", "")) if cell}
        return bool(values.intersection(_cells(change["updated"])).difference(self._table.header.cells))

    def _edits(self, changes: Sequence[Written]) -> Iterator[Edit]:
        columns, header = self._table.header.cells, label(self._table.header)
        added = [_cells(change["add"]) for change in changes if "add" in change]
        for change in sorted(changes, key=lambda change: change.get("old") != header):
            if change.get("old") == header and self._is_a_row(_cells(change["updated"])):
                self.second_try = self.prompt(), {"type": "array", "items": self._new_row, "minItems": 1, "maxItems": 1}
            elif change.get("old") == header:
                if edits := list(self._column_edits(columns, _cells(change["updated"]))):
                    columns = _cells(change["updated"])
                yield from edits
            elif "old" in change and self._is_another_row(change["old"], _cells(change["updated"])):
                added.append(_cells(change["updated"]))
            elif "old" in change:
                row = self._rows[change["old"]]
                # Deleted and added again under the same first cell, a row is changed where it stands.
                again = next((cells for cells in added if not change["updated"] and cells[0] == row.cells[0]), None)
                added = [cells for cells in added if cells is not again]
                yield from self._row_edits(row, columns, again or _cells(change["updated"]))
            elif "move" in change:
                after = TOP if change["under"] == TOP else self._name(self._rows[change["under"]])
                yield Edit(op="move_row", row=self._name(self._rows[change["move"]]), after=after)
            elif "sort_by" in change:
                yield Edit(op="sort_rows", column=change["sort_by"], value=change["way"], row=self._any_row)
        for cells in added:
            if len(cells) <= len(columns) and " | ".join(cells) not in self._rows:
                alike = [row for row in self._table.rows[:_WHOLE_UP_TO] if row.cells[0] == cells[0]]
                after = self._name((alike or self._table.rows)[-1])
                yield Edit(op="add_row", cells=cells + [""] * (len(columns) - len(cells)), after=after)

    def _is_a_row(self, cells: Sequence[str]) -> bool:
        """A small model writes a new row over the header. That replaces several names that the request never used."""
        columns = self._table.header.cells
        lost = [name for name in columns if name not in cells and not self._mentions.within(name)]
        return len(cells) == len(columns) and len(lost) > 1 and bool(self._mentions.within(" ".join(cells)))

    def _is_another_row(self, old: str, cells: Sequence[str]) -> bool:
        """It also writes one over a row that the request is not about, which leaves nothing of that row."""
        was, within = self._rows[old].cells, self._mentions.within
        is_about_it = self._is_about(old)
        return len(cells) == len(was) > 1 and not is_about_it and all(map(ne, was, cells)) and bool(within(cells[0]))

    def _row_edits(self, row: Row, columns: Sequence[str], cells: Sequence[str]) -> Iterator[Edit]:
        if not any(cells):
            yield Edit(op="delete_row", row=self._name(row))
        elif len(cells) == len(columns):
            old = dict(zip(self._table.header.cells, row.cells, strict=False))
            was = row.cells if len(row.cells) == len(cells) else [old.get(column, "") for column in columns]
            places = [] if self._is_miscopied(was, cells) else self._asked_for(columns, was, cells)
            if not places and cells != was:
                self._ask_to_retype(row)
            for place in places:
                yield Edit(op="set_cell", row=self._name(row), column=_names(columns)[place], value=cells[place])
        else:
            self._ask_to_retype(row)

    def _is_miscopied(self, was: Sequence[str], cells: Sequence[str]) -> bool:
        """The row is another row, or has a cell that is pieced together from other rows and not from the request."""
        whole = {cell for row in self._rows.values() for cell in row.cells}
        known = set(keywords(" ".join(whole))) - self._mentions.terms
        gains = (
            set(keywords(new)) - set(keywords(old)) for old, new in zip(was, cells, strict=True) if new not in whole
        )
        words = ({term for term in gain if len(term) > 1 and term.isalpha()} for gain in gains)
        return " | ".join(cells) in self._rows or any(len(each) > 1 and each <= known for each in words)

    def _ask_to_retype(self, row: Row) -> None:
        """A small model is better at retyping a table than at JSON, and in a table of one row it can copy no other."""
        if self._is_about(label(row)) and not self.is_question and self._to_retype is None:
            lines = (label(self._table.header), " | ".join("---" for _ in row.cells), label(row))
            table = "\n".join(f"| {line} |" for line in lines)
            prompt = PromptMessage("system", (_RETYPE,)), PromptMessage("user", (table, "\n\n", self.request))
            self._to_retype, self.second_try = row, (prompt, None)

    def edits(self, reply: str) -> list[Edit]:
        if (row := self._to_retype) is None:
            return super().edits(reply)
        within, was = self._mentions.within, label(row)
        retyped = (each for table in tables_of(parse(reply)) for each in table.rows)
        changed = next((each.cells for each in retyped if within(label(each)) - within(was)), None)
        return list(self._row_edits(row, self._table.header.cells, changed)) if changed else []

    def _is_about(self, row: str) -> bool:
        return any(len(term) > 1 and not term.isdigit() for term in self._mentions.within(row))

    def _asked_for(self, columns: Sequence[str], was: Sequence[str], cells: Sequence[str]) -> list[int]:
        """The changed cells, less those that the model miscopied beside one that the request accounts for."""
        within = self._mentions.within
        changed = [place for place, cell in enumerate(cells) if cell != was[place]]
        said = [place for place in changed if within(cells[place]) - within(was[place])]
        accounted = " ".join([*was, *(cells[place] for place in said)])
        spare = self._mentions.terms - within(accounted)

        def has_ground(place: int) -> bool:
            """A new number needs one in the request, as "3 pm" is for 15:00. Other values need their column's name."""
            if any(map(str.isdigit, cells[place])):
                return bool(_numbers(self.request) - _numbers(accounted))
            return bool(spare & within(columns[place]))

        # The words of a row that the request does not mention are a slip of the copying, and no change.
        others = [columns, *(self._rows[each].cells for each in self._rows if not within(each))]
        copied = [place for place in changed if [cells[place]] in (other[place : place + 1] for other in others)]
        if said and self._to_retype:  # After one slip, a value that the model worked out is not trusted.
            return said
        if said or self.is_question:
            return [place for place in changed if place in said or has_ground(place)]
        return [place for place in changed if place not in copied or has_ground(place) or len(self._offered) > 1]

    def _column_edits(self, old: Sequence[str], new: Sequence[str]) -> Iterator[Edit]:
        row = self._any_row
        for _, start, end, first, last in (
            SequenceMatcher(None, old, new, autojunk=False).get_opcodes() if any(new) else ()
        ):
            gone, come = old[start:end], new[first:last]
            if gone != come:
                yield from (
                    Edit(op="rename_column", column=a, value=b, row=row) for a, b in zip(gone, come, strict=False)
                )
                yield from (Edit(op="delete_column", column=name, row=row) for name in gone[len(come) :])
                for place in range(first + len(gone), last):
                    yield Edit(op="add_column", column=new[place], after=new[place - 1] if place else "", row=row)

    @property
    def _any_row(self) -> str:
        """Tells the table from others in its file."""
        return f"#{self._table.rows[0].number}"

    def _name(self, row: Row) -> str:
        return label(row) if self._labels.count(label(row)) == 1 and any(row.cells) else f"#{row.number}"


class TextRevision(Revision):
    kind = "text"
    _instructions = "You edit a text. For each message, list only the sentences that change, as JSON."
    _examples = (
        (
            "Hi Jan,\nThe wool comes on 2 May. Bring a van.",
            "It's the 4th.",
            [{"old": "The wool comes on 2 May.", "updated": "The wool comes on 4 May."}],
        ),
        ("", "Drop the van part.", [{"old": "Bring a van.", "updated": ""}]),
        (
            "",
            "Say that it is heavy.",
            [{"old": "The wool comes on 4 May.", "updated": "The wool comes on 4 May. It is heavy."}],
        ),
        ("老周：\n船八点开。别忘了带绳子。", "不是八点，是九点", [{"old": "船八点开。", "updated": "船九点开。"}]),
    )

    def __init__(self, text: str, request: str, narrow: bool) -> None:
        self._text, self._sentences = text, _SENTENCE.findall(text)
        self._is_whole = len(self._sentences) <= _WHOLE_UP_TO
        if not self._is_whole:
            places = Mentions(request).likeliest(self._sentences, _PARTS_OF_A_LONG_ONE) or range(_PARTS_OF_A_LONG_ONE)
            self._sentences = [self._sentences[place] for place in places]
        super().__init__(request, self._sentences, narrow)

    @property
    def shown(self) -> str:
        return "\n".join(filter(str.strip, self._text.splitlines() if self._is_whole else self._sentences))

    def _shapes(self) -> list[Schema]:
        return [fields(old={"enum": self._offered}, updated=_TEXT)]

    def _edits(self, changes: Sequence[Written]) -> Iterator[Edit]:
        text, within = self._text, self._mentions.within
        for old, new in ((change["old"], change["updated"]) for change in changes):
            start = next((found.start() for found in _SENTENCE.finditer(text) if found[0] == old), text.index(old))
            end = start + len(old)
            new = _without_neighbours(new, text[:start], text[end:], old)
            if within(new) and not within(old) and old not in new and similarity(old, new) < _STILL_THE_SENTENCE:
                new = f"{old}{' ' * old[-1].isascii()}{new}"  # It is about something else, so it is an addition.
            if not new:
                start, end = _with_its_space(text, start, end)
            before = start
            while text.count(text[before:end]) > 1 and before:  # An edit must match in one place only.
                before = max(start - 2 * (start - before) - 1, 0)
            yield Edit(op="replace", old=text[before:end], value=text[before:start] + new)
            text = text[:start] + new + text[end:]


def revision_of(name: str, text: str, request: str, narrow: bool, *, as_text: bool = False) -> Revision:
    """A file with tables is revised as the table that the request fits best."""
    tables = [] if as_text else [table for table in tables_of(parse(text, name)) if table.rows]
    if not tables:
        return TextRevision(text, request, narrow)
    rows, mentions = [(table, row) for table in tables for row in table.rows], Mentions(request)
    if len(rows) > _WHOLE_UP_TO:
        rows = [rows[place] for place in mentions.likeliest([row.written for _, row in rows], _PARTS_OF_A_LONG_ONE)]
    of = {table: [row for each, row in rows if each is table] for table in tables}
    table = max(tables, key=lambda table: len(mentions.within(" ".join(map(label, [table.header, *of[table]])))))
    return TableRevision(table, of[table] or table.rows[:2], request, narrow)


def _as_text(value: object) -> str:
    """A new row is written as an object, which keeps a small model from running on."""
    return " | ".join(map(str, value.values())) if isinstance(value, dict) else str(value).strip()


def _names(columns: Sequence[str]) -> list[str]:
    return [name if name and columns.count(name) == 1 else f"#{number}" for number, name in enumerate(columns, 1)]


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in (row[1:-1] if row[:1] == row[-1:] == "|" else row).split("|")]


def _numbers(text: str) -> set[str]:
    """In digits, or as a numeral such as 三."""
    return {part for part in re.findall(r"\d+(?:[:.,]\d+)*|\S", text) if part[0].isnumeric()}


def _without_neighbours(new: str, before: str, after: str, old: str) -> str:
    """A small model copies the sentences around the one that it changes, which would then stand twice."""
    rest = new
    if (previous := _SENTENCE.findall(before.rstrip().rpartition("\n")[2])) and previous[-1] not in old:
        rest = rest.removeprefix(previous[-1])
    if (following := _SENTENCE.search(after)) and following[0] not in old:
        rest = rest.removesuffix(following[0])
    return rest.strip()


def _with_its_space(text: str, start: int, end: int) -> tuple[int, int]:
    """What to take out with a sentence: the lesser of the gaps on its two sides."""
    left, right = start - len(text[:start].rstrip()), len(text) - end - len(text[end:].lstrip())
    keeps_left = start == 0 or (
        end + right < len(text) and text[start - left : start].count("\n") >= text[end : end + right].count("\n")
    )
    return (start, end + right) if keeps_left else (start - left, end)
