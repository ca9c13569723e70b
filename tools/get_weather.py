import re
from typing import Any

from turnkeeper.calls.context import ToolContext, services
from turnkeeper.calls.tool import tool
from turnkeeper.settings import Settings

_Place = dict[str, Any]
_HAN = re.compile(r"[\u3400-\u9fff]")
_AFTER_PROVINCE = re.compile(r"(?<=[^,，]{2})(省|自治区)(?=.{2})")
_MEASURES = {"temperature_2m": "temperature", "relative_humidity_2m": "humidity", "wind_speed_10m": "wind"}
_WMO_SKIES = {
    "clear": (0, 1),
    "partly cloudy": (2,),
    "overcast": (3,),
    "fog": (45, 48),
    "drizzle": (51, 53, 55),
    "freezing rain": (56, 57, 66, 67),
    "rain": (61, 63, 65),
    "snow": (71, 73, 75, 77, 85, 86),
    "showers": (80, 81, 82),
    "thunderstorm": (95, 96, 99),
}


@tool(idempotent=True)
def get_weather(city: str, ctx: ToolContext) -> str:
    """Get a city's current weather."""
    from turnkeeper.integrations.web import ServiceError, get_json

    settings = services(ctx).settings
    place = _find(city, settings)
    query = {key: place[key] for key in ("latitude", "longitude")}
    query |= {"timezone": "auto", "current": ",".join([*_MEASURES, "weather_code"])}
    forecast = get_json("Open-Meteo", settings.forecast_url, "/v1/forecast", query, settings.web_contact)
    now, units = forecast.get("current", {}), forecast.get("current_units", {})
    known = [key for key in _MEASURES if now.get(key) is not None]
    if not known:
        raise ServiceError(f"Open-Meteo has no current weather for {_label(place)}.")
    sky = [word for word, codes in _WMO_SKIES.items() if now.get("weather_code") in codes]
    measures = [f"{_MEASURES[key]} {now[key]} {units.get(key, '')}".strip() for key in known]
    when = f" at {now['time']} local time" if "time" in now else ""
    return f"Weather in {_label(place)}{when}: {', '.join(sky + measures)}. Source: Open-Meteo.com"


def _find(city: str, settings: Settings) -> _Place:
    """The service knows bare names only, and may list a village ahead of the capital of the same name."""
    from turnkeeper.integrations.web import get_json

    name, regions = _parts(city)
    chinese = bool(_HAN.search(name))
    bare = name.removesuffix("市") if len(name) > 2 else name
    spellings = [bare, f"{bare}市"] if chinese else [name]
    found: list[_Place] = []
    for spelling in spellings:
        query: dict[str, str | float] = {"name": spelling, "count": 30, "language": "zh" if chinese else "en"}
        reply = get_json("Open-Meteo", settings.geocoding_url, "/v1/search", query, settings.web_contact)
        found += reply.get("results", [])
    if not found:
        raise LookupError(f'No place is named "{name}". Give the name of a city alone, or its English name.')

    def rank(place: _Place) -> tuple[int, bool, int]:
        within = [place.get(key, "").casefold() for key in ("admin1", "admin2", "country", "country_code")]
        fits = sum(any(area.startswith(region) for area in within) for region in regions)
        exact = place["name"].casefold() in map(str.casefold, spellings)
        # A large city found under another of its names still beats a hamlet with this very name.
        return fits, place.get("population", 0) > 0, place.get("population", 0) * (10 if exact else 1) + exact

    return max(found, key=rank)


def _parts(city: str) -> tuple[str, list[str]]:
    """`Paris, Texas` puts the region last, and `吉林省长春市` first."""
    first, *rest = _AFTER_PROVINCE.split(city.strip(), maxsplit=1)
    parts = [rest[1], first] if rest else re.split(r"[,，]", first)
    if not parts[0].strip():
        raise ValueError("city is empty. Ask the user which city they mean.")
    return parts[0].strip(), [part.strip().casefold() for part in parts[1:] if part.strip()]


def _label(place: _Place) -> str:
    return ", ".join(dict.fromkeys(place[key] for key in ("name", "admin1", "country") if key in place))
