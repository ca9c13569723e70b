from turnkeeper.calls.context import ToolContext, services
from turnkeeper.calls.tool import tool
from turnkeeper.errors import InvalidInput


@tool(idempotent=True, offered=lambda settings: settings.documents_dir)
def read_document(path: str, ctx: ToolContext, part: int = 1) -> str:
    """Read one of the user's files by name."""
    from turnkeeper.files.formats import Unreadable
    from turnkeeper.integrations.documents import open_folder

    folder = open_folder(services(ctx).settings)
    name, file = folder.find(path)
    try:
        document = folder.read(file)
    except Unreadable as error:
        raise InvalidInput(f"{name} {error}") from None
    parts = document.sections
    if not parts:
        return f"{name} {document.gap or 'is empty.'}"
    if not 1 <= part <= len(parts):
        raise InvalidInput(f"{name} has no part {part}. Give a part from 1 to {len(parts)}.")
    shown = parts[part - 1]
    page = f", page {shown.page}" if shown.page else ""
    more = f"\n\n[For more, read part {part + 1}.]" if part < len(parts) else ""
    gap = f"\n\n[{name} {document.gap}]" if document.gap else ""
    return f"From {name}{page} (part {part} of {len(parts)}):\n{shown.text}{gap}{more}"
