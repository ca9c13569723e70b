from turnkeeper.calls.context import ToolContext, services
from turnkeeper.calls.tool import tool

_PASSAGES = 4
_NAMES_SHOWN = 10


@tool(idempotent=True, offered=lambda settings: settings.documents_dir)
def search_documents(query: str, ctx: ToolContext) -> str:
    """Search the user's notes and files by keywords."""
    from turnkeeper.files.formats import READERS
    from turnkeeper.integrations.documents import index_of, open_folder

    found = index_of(open_folder(services(ctx).settings)).search(query, _PASSAGES)
    blocks = [
        f"From {passage.name}{f', page {passage.page}' if passage.page else ''} (part {passage.part}):\n{passage.text}"
        for passage in found.passages
    ]
    if not blocks and found.readable:
        blocks.append(f"No document matches. Try other words. The documents are: {', '.join(_few(found.readable))}")
    elif not blocks:
        blocks.append(f"The folder has nothing to search. These kinds of file are read: {' '.join(READERS)}")
    if found.faults:
        # A document that failed matters more than a picture beside it.
        names = sorted(found.faults, key=lambda name: not name.lower().endswith(tuple(READERS)))
        blocks.append("\n".join(["Not searched:", *_few([f"{name} {found.faults[name]}" for name in names])]))
    return "\n\n".join(blocks)


def _few(items: list[str]) -> list[str]:
    more = len(items) - _NAMES_SHOWN
    return [*items[:_NAMES_SHOWN], f"and {more} more"] if more > 0 else items
