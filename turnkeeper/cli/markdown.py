"""A reply as Markdown on a terminal, with nothing active in it."""

from collections.abc import Callable, Iterable
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis, strikethrough
from markdown_it.token import Token
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement, TableElement
from rich.syntax import Syntax
from rich.table import Table

from turnkeeper.cli.printing import inert

_DEEPEST = 16
"""Lists and quotes nested further would leave no room for their text."""
_Rule = Callable[[StateInline, bool], bool]


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """In the terminal's own colours, which suit both light and dark."""
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True, padding=(0, 2))


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """A cell that does not fit is folded, not cut."""
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class Reply(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, text: str) -> None:
        # A link's address is printed beside its text, so the text cannot pass for another address.
        super().__init__("", hyperlinks=False)
        # Rich would drop HTML, link definitions and an image's address, so those stay text.
        parser = MarkdownIt("js-default").disable(["image", "reference"])
        parser.inline.ruler.at("emphasis", _beside_wide_text(emphasis.tokenize))
        parser.inline.ruler.at("strikethrough", _beside_wide_text(strikethrough.tokenize))
        self.parsed = parser.parse(inert(text))
        if any(token.level > _DEEPEST for token in self.parsed):
            self.parsed = [Token("code_block", "code", 0, content=inert(text))]
        _tidy(self.parsed)


def _beside_wide_text(tokenize: _Rule) -> _Rule:
    """CommonMark wants a space outside `**Note:**`, which Chinese and Japanese do not have."""

    def rule(state: StateInline, silent: bool) -> bool:
        start, known = state.pos, len(state.delimiters)
        if not tokenize(state, silent):
            return False
        before, after = state.src[start - 1 : start] or " ", state.src[state.pos : state.pos + 1] or " "
        if state.src[start] != "_" and cell_len(before + after) > 2:
            for delimiter in state.delimiters[known:]:
                delimiter.open, delimiter.close = not after.isspace(), not before.isspace()
        return True

    return rule


def _tidy(tokens: Iterable[Token], in_table: bool = False) -> None:
    for token in tokens:
        in_table = token.type == "table_open" or (in_table and token.type != "table_close")
        # Parsing turns an entity such as &#x202e; into its character.
        token.content = inert(token.content)
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.type == "text" and in_table:
            token.content = token.content.replace("<br>", "\n")
        _tidy(token.children or (), in_table)
