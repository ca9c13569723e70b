import html
import re
from dataclasses import dataclass
from urllib.parse import quote

from turnkeeper.calls.context import ToolContext, services
from turnkeeper.calls.tool import tool
from turnkeeper.common.text import one_line
from turnkeeper.errors import ConfigError
from turnkeeper.settings import Settings

_RESULTS = 5
# Kana comes before Han, since Japanese is written in both.
_SCRIPTS = {"ja": r"[\u3040-\u30ff]", "ko": r"[\uac00-\ud7af]", "zh": r"[\u3400-\u9fff]"}


@dataclass(frozen=True)
class _Result:
    title: str
    url: str
    text: str


def _allowed(settings: Settings) -> bool:
    return settings.web_search or bool(settings.searxng_url)


@tool(idempotent=True, offered=_allowed)
def search_web(query: str, ctx: ToolContext) -> str:
    """Search the web by keywords. Give the sources."""
    settings = services(ctx).settings
    if not _allowed(settings):
        raise ConfigError("Web search is off. Set AGENT_SEARXNG_URL, or AGENT_WEB_SEARCH=on for Wikipedia.")
    if not query.strip():
        raise ValueError("query is empty. Give a few keywords.")
    results = (_searxng if settings.searxng_url else _wikipedia)(query, settings)
    blocks = (
        f"{number}. {one_line(result.title, 150)}\n{one_line(result.text, 400)}\nSource: {one_line(result.url, 1000)}"
        for number, result in enumerate(results[:_RESULTS], 1)
    )
    return "\n\n".join(blocks) or "Nothing was found. Try other words."


def _searxng(query: str, settings: Settings) -> list[_Result]:
    from turnkeeper.integrations.web import ServiceError, get_json

    site = (settings.searxng_url or "").rstrip("/").removesuffix("/search")
    try:
        reply = get_json("SearXNG", site, "/search", {"q": query, "format": "json"}, settings.web_contact)
    except ServiceError as error:
        if error.status == 403:
            raise ServiceError("SearXNG refuses JSON. Add json to search.formats in its settings.yml.") from None
        raise
    results = [each for each in reply.get("results", []) if each.get("url")]
    if not results and (failed := reply.get("unresponsive_engines")):
        raise ServiceError(f"SearXNG's engines did not answer ({one_line(str(failed), 200)}). Try again later.")
    return [_Result(each.get("title") or "", each["url"], each.get("content") or "") for each in results]


def _wikipedia(query: str, settings: Settings) -> list[_Result]:
    from turnkeeper.integrations.web import ServiceError, get_json

    language = next((code for code, letters in _SCRIPTS.items() if re.search(letters, query)), "en")
    site = settings.wikipedia_url.replace("{language}", language).rstrip("/")
    search = {"action": "query", "list": "search", "srsearch": query, "srlimit": str(_RESULTS), "format": "json"}
    try:
        reply = get_json("Wikipedia", site, "/w/api.php", search, settings.web_contact)
    except ServiceError as error:
        if error.status in (403, 429) and not settings.web_contact:
            raise ServiceError(f"{error} Set AGENT_WEB_CONTACT to your email address, as Wikimedia asks.") from None
        raise
    if "error" in reply:
        raise ServiceError(f"Wikipedia refused the search: {one_line(str(reply['error'].get('info')), 200)}")
    public = re.sub(r"://[^/]*@", "://", site)
    return [
        _Result(
            page["title"],
            f"{public}/wiki/{quote(page['title'].replace(' ', '_'))}",
            html.unescape(re.sub(r"<[^<>]*>", "", page.get("snippet", ""))),
        )
        for page in reply.get("query", {}).get("search", [])
    ]
