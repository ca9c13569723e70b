import re
import unicodedata

from turnkeeper.calls.context import ToolContext, services
from turnkeeper.calls.tool import tool

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+[+#]*")


# Not idempotent: once the best match is gone, a second run could remove the next best.
@tool
def forget(fact: str, ctx: ToolContext) -> str:
    """Delete one saved fact about the user."""
    profiles = services(ctx).profiles
    saved = profiles.get(user_id=ctx.user_id)
    matches = _matches(fact, saved)
    if len(matches) == 1:
        profiles.remove(matches[0], user_id=ctx.user_id)
        # Repeating the fact would store it again, as this call's result.
        return "That fact is deleted from the profile."
    if not saved:
        raise LookupError("Nothing was deleted: no facts are saved.")
    cause = "several facts match" if matches else "no fact matches"
    choices = ", ".join(f'"{each}"' for each in matches or saved)
    raise LookupError(f"Nothing was deleted: {cause}. Give the exact text of one of these: {choices}")


def _matches(wanted: str, saved: list[str]) -> list[str]:
    """The exact text; else the same words; else those words in a row. Never a merely similar fact."""
    if wanted.strip() in saved:
        return [wanted.strip()]
    phrase = _spaced(wanted)
    if not phrase.strip():
        return []
    return [each for each in saved if phrase == _spaced(each)] or [each for each in saved if phrase in _spaced(each)]


def _spaced(text: str) -> str:
    return f" {' '.join(_WORD.findall(unicodedata.normalize('NFKC', text).casefold()))} "
