from turnkeeper.tooling.context import ToolContext, services
from turnkeeper.tooling.tool import tool

_PASSAGES = 4
_NAMES_SHOWN = 10


@tool(idempotent=True, offered=lambda settings: settings.documents_dir)
def search_documents(query: str, ctx: ToolContext) -> str:
    """Search the user's notes and documents by keywords. Use it when they ask what their notes or files say."""
    from turnkeeper.integrations.documents.folder import open_folder
    from turnkeeper.integrations.documents.index import index_of

    found = index_of(open_folder(services(ctx).settings)).search(query, _PASSAGES)
    blocks = [
        f"From {passage.name}{f', page {passage.page}' if passage.page else ''} (part {passage.part}):\n{passage.text}"
        for passage in found.passages
    ]
    if not blocks and found.readable:
        blocks.append(f"No document matches. Try other words. The documents are: {', '.join(_few(found.readable))}")
    elif not blocks:
        blocks.append("The folder has no Markdown, text, HTML or PDF file that can be read.")
    if found.faults:
        blocks.append("\n".join(["Not searched:", *_few([f"{name} {fault}" for name, fault in found.faults.items()])]))
    return "\n\n".join(blocks)


def _few(items: list[str]) -> list[str]:
    more = len(items) - _NAMES_SHOWN
    return [*items[:_NAMES_SHOWN], f"and {more} more"] if more > 0 else items
