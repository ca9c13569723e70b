"""List prices, from the table that comes with `genai-prices`. Nothing is fetched."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from turnkeeper.exchange import RawReply

_MODELS_KEPT = 256


def list_price(provider: str, model: str, url: str, reply: RawReply) -> float | None:
    """In US dollars, for the reply and its prompt. None if the model is not listed."""
    if not (seller := _seller(provider, model := model.removeprefix("models/"), url)):
        return None
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
        cache_read_tokens=reply.extra.get("cached_tokens", 0),
        cache_write_tokens=reply.extra.get("cache_write_tokens", 0),
    )
    try:
        return float(genai_prices.calc_price(usage, model, provider_id=seller).total_price)
    except (ValueError, LookupError):  # Counts that do not add up must not fail the turn.
        return None


@lru_cache(maxsize=_MODELS_KEPT)
def _seller(provider: str, model: str, url: str) -> str | None:
    """The provider at this address or, for a gateway or no address, the one whose client is used."""
    import genai_prices  # Its table takes a moment to load.

    ways: list[dict[str, Any]] = [{"provider_api_url": url}, {"provider_id": provider}]
    for way in ways:
        with suppress(LookupError):
            return genai_prices.calc_price(genai_prices.Usage(), model, **way).provider.id
    return None
