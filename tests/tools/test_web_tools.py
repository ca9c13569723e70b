import pytest

from turnkeeper.tools import get_weather, search_web


def place(name, region, country, latitude, population=None):
    found = {"name": name, "admin1": region, "country": country, "latitude": latitude, "longitude": 1}
    return found | ({"population": population} if population else {})


PLACES = {
    ("北京", "zh"): [place("北京", "重庆", "中国", 30)],
    ("北京市", "zh"): [place("北京市", "北京", "中国", 39, 18_000_000)],
    ("朝阳", "zh"): [place("朝阳", "北京", "中国", 40, 3_000_000), place("朝阳", "辽宁", "中国", 41, 400_000)],
    ("Paris", "en"): [place("Paris", "Texas", "United States", 33, 25_000), place("Paris", "IDF", "France", 48, 2e6)],
}
FORECAST = {
    "current": {"temperature_2m": 0, "relative_humidity_2m": 40, "wind_speed_10m": 7.5, "weather_code": 3},
    "current_units": {"temperature_2m": "°C", "relative_humidity_2m": "%", "wind_speed_10m": "km/h"},
}


@pytest.fixture
def weather(web, run_tool):
    def geocode(query):
        found = PLACES.get((query["name"], query["language"]))
        return {"results": found} if found else {"generationtime_ms": 0.1}

    web.routes |= {"/v1/search": geocode, "/v1/forecast": lambda _: FORECAST}
    return lambda city: run_tool(get_weather, {"city": city}, geocoding_url=web.url, forecast_url=web.url + "/")


def test_weather_names_the_place_the_measures_and_the_source(weather):
    assert weather("Paris").result == (
        "Weather in Paris, IDF, France: overcast, temperature 0 °C, humidity 40 %, wind 7.5 km/h. "
        "Source: Open-Meteo.com"
    )


@pytest.mark.parametrize(
    ("city", "latitude"), [("北京", 39), ("北京市", 39), ("辽宁省朝阳市", 41), ("Paris, Texas", 33)]
)
def test_the_place_meant_is_chosen(weather, web, city, latitude):
    assert weather(city).status == "ok"
    assert web.seen[-1][1]["latitude"] == str(latitude)


@pytest.mark.parametrize(("city", "cause"), [("Nowhere&count=1", 'named "Nowhere&count=1"'), (" ", "city is empty")])
def test_an_unknown_place_is_explained(weather, city, cause):
    result = weather(city)
    assert result.status == "error" and cause in result.result


@pytest.mark.parametrize(
    ("reply", "cause"),
    [((400, {"error": True, "reason": "Bad latitude"}), "Bad latitude"), (b"<html>", "JSON"), ({}, "no current")],
)
def test_a_failing_weather_service_is_explained(weather, web, reply, cause):
    web.routes["/v1/forecast"] = lambda _: reply
    result = weather("Paris")
    assert result.status == "error" and cause in result.result


def test_searxng_results_carry_their_sources(web, run_tool):
    results = [{"url": f"https://example.com/{n}", "title": f"Title\n{n}", "content": None} for n in range(9)]
    web.routes["/search"] = lambda _: {"results": results}
    result = run_tool(search_web, {"query": "a&format=csv"}, searxng_url=web.url).result
    assert web.seen[0][1] == {"q": "a&format=csv", "format": "json"}
    assert "1. Title 0" in result and "Source: https://example.com/4" in result and "/5" not in result


@pytest.mark.parametrize(
    ("reply", "status", "text"),
    [
        ((403, b""), "error", "search.formats"),
        ((500, b""), "error", "SearXNG answered 500"),
        ({"results": [], "unresponsive_engines": [["brave", "timeout"]]}, "error", "brave"),
        ({"results": [], "unresponsive_engines": []}, "ok", "Nothing was found"),
    ],
)
def test_a_failed_search_is_told_from_an_empty_one(web, run_tool, reply, status, text):
    web.routes["/search"] = lambda _: reply
    result = run_tool(search_web, {"query": "x"}, searxng_url=web.url.replace("://", "://me:hunter2@"))
    assert result.status == status and text in result.result and "hunter2" not in result.result


@pytest.mark.parametrize(("query", "language"), [("tea", "en"), ("绿茶", "zh"), ("お茶", "ja")])
def test_wikipedia_is_searched_in_the_language_of_the_query(web, run_tool, query, language):
    page = {"title": "Tea & cake?", "snippet": '<span class="searchmatch">Tea</span> &lt; cake'}
    web.routes[f"/{language}/w/api.php"] = lambda _: {"query": {"search": [page]}}
    result = run_tool(search_web, {"query": query}, web_search=True, wikipedia_url=web.url + "/{language}")
    assert result.result == f"1. Tea & cake?\nTea < cake\nSource: {web.url}/{language}/wiki/Tea_%26_cake%3F"
    assert web.seen[0][2]["User-Agent"].startswith("Turnkeeper/")


def test_a_wikipedia_error_with_status_200_is_an_error(web, run_tool):
    web.routes["/w/api.php"] = lambda _: {"error": {"code": "busy", "info": "Search is too busy."}}
    result = run_tool(search_web, {"query": "x"}, web_search=True, wikipedia_url=web.url)
    assert result.status == "error" and "too busy" in result.result


def test_the_contact_is_sent_as_one_line_and_asked_for_after_a_refusal(web, run_tool):
    web.routes["/w/api.php"] = lambda _: (403, b"")
    assert "AGENT_WEB_CONTACT" in run_tool(search_web, {"query": "x"}, web_search=True, wikipedia_url=web.url).result
    run_tool(search_web, {"query": "x"}, web_search=True, wikipedia_url=web.url, web_contact="ada@example.com\n(é)")
    assert " (ada@example.com %28%C3%A9%29) httpx/" in web.seen[1][2]["User-Agent"]
