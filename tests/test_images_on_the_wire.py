"""What each provider is sent, and what happens where a model has no vision."""

import base64
import io
import json

import pytest
from PIL import Image, ImageDraw

from support.images import BLUE, RED, encoded, picture
from support.model_server import Reply, calls
from support.providers import PROVIDERS, point_at, pose_as_openai
from turnkeeper import InvalidInput, ModelError, tool


@tool(idempotent=True)
def look() -> bytes:
    """Take a picture."""
    return BLUE


def as_url(data):
    return f"data:image/png;base64,{encoded(data)}"


FORMS = {
    "ollama": lambda data: {"images": [encoded(data)]},
    "openai": lambda data: {"type": "input_image", "image_url": as_url(data)},
    "groq": lambda data: {"image_url": {"url": as_url(data)}},
    "anthropic": lambda data: {"source": {"type": "base64", "media_type": "image/png", "data": encoded(data)}},
    "gemini": lambda data: {"data": base64.urlsafe_b64encode(data).decode()},
}


def holds(value, wanted):
    if isinstance(value, dict):
        return wanted.items() <= value.items() or holds(list(value.values()), wanted)
    return isinstance(value, list) and any(holds(item, wanted) for item in value)


@pytest.mark.parametrize("name", FORMS)
def test_each_provider_gets_images_in_its_own_form_and_only_from_the_user(make_agent, model_server, monkeypatch, name):
    provider = PROVIDERS[name]
    point_at(model_server, monkeypatch)
    if name == "openai":
        pose_as_openai(model_server, monkeypatch)
    model_server.shown["capabilities"].append("vision")
    provider.serve(model_server, calls("look"), Reply("Blue."))
    assert make_agent(model=provider.model, tools=[look]).send("Look", images=[RED]).reply == "Blue."
    body = model_server.requests[-1]
    messages = body.get("messages") or body.get("input") or body["contents"]
    for data in (RED, BLUE):
        assert [message.get("role") for message in messages if holds(message, FORMS[name](data))] == ["user"]
    assert holds(messages[-1], FORMS[name](BLUE))
    assert not model_server.refused


def test_images_wait_until_all_of_a_rounds_results_are_in(make_agent, model_server):
    model_server.script = [Reply(calls=[("look", {}), ("again", {})])]
    agent = make_agent(model="openai/mock", tools=[look, tool(name="again", description="Again.")(lambda: "None.")])
    agent.send("Look")
    assert [message["role"] for message in model_server.requests[-1]["messages"]][-3:] == ["tool", "tool", "user"]


def sideways():
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture(form="jpeg", exif=exif)


@pytest.mark.parametrize(
    ("given", "form", "size"),
    [
        (sideways(), "JPEG", (30, 40)),
        (picture(size=(4000, 1000), form="jpeg"), "JPEG", (2000, 500)),
        (picture(form="gif"), "PNG", (40, 30)),
        (picture(form="webp"), "PNG", (40, 30)),
    ],
    ids=["sideways", "large", "gif", "webp"],
)
def test_an_image_is_sent_upright_and_as_every_provider_takes_it(make_agent, model_server, given, form, size):
    agent = make_agent(model="openai/mock")
    agent.send("Look", images=[given], session_id="s")
    head, _, data = model_server.requests[0]["messages"][-1]["content"][0]["image_url"]["url"].partition(",")
    sent = Image.open(io.BytesIO(base64.b64decode(data)))
    assert (head, sent.format, sent.size) == (f"data:image/{form.lower()};base64", form, size)
    assert list(agent.sessions.export("s")["images"].values()) == [encoded(given)]


@pytest.mark.parametrize("width", [40, 2400])
@pytest.mark.parametrize(
    ("mode", "ground", "marks", "options"),
    [
        ("I;16", 3000, [60000], {}),
        ("I;16", 100, [4000], {}),
        ("RGBA", (0, 0, 0, 0), ["black"], {}),
        ("RGBA", (255, 255, 255, 0), ["white"], {}),
        ("RGBA", (0, 0, 0, 0), ["white", "black"], {}),
        ("RGBA", (0, 0, 0, 0), ["white"], {"format": "webp", "lossless": True}),
        ("LA", (255, 0), [(255, 255)], {}),
        ("L", 254, [255], {"transparency": 254}),
        ("P", (1, 1, 1), ["white"], {"format": "gif", "transparency": 0}),
        ("1", 1, [0], {}),
        ("CMYK", (0, 0, 0, 0), [(0, 0, 0, 255)], {"format": "jpeg"}),
    ],
)
def test_marks_stand_out_in_every_image_mode(make_agent, model_server, width, mode, ground, marks, options):
    given = Image.new(mode, (width, 40), ground)
    for number, colour in enumerate(marks, 1):
        ImageDraw.Draw(given).rectangle((number * width // 4, 0, (number + 1) * width // 4, 40), colour)
    given.save(saved := io.BytesIO(), **{"format": "png"} | options)
    make_agent(model="openai/mock").send("Look", images=[saved.getvalue()])
    url = model_server.requests[0]["messages"][-1]["content"][0]["image_url"]["url"]
    # As a provider reads it, with no thought for transparency or depth.
    sent = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("L")
    behind, *shades = (sent.getpixel((sent.width * (2 * n + 1) // 8, 5)) for n in range(len(marks) + 1))
    assert all(abs(shade - behind) > 100 for shade in shades)


def test_a_model_known_to_lack_vision_refuses_a_new_image_and_takes_over_a_session(make_agent, model_server):
    agent = make_agent(model="openai/mock", tools=[look])
    agent.send("Look", images=[RED], session_id="s")
    before = agent.sessions.export("s")
    with pytest.raises(InvalidInput, match="ollama/mock cannot see images"):
        agent.send("And this?", images=[BLUE], session_id="s", model="ollama/mock")
    assert agent.sessions.export("s") == before
    model_server.script = [calls("look")]
    assert agent.send("Look again", session_id="s", model="ollama/mock").reply == "All right."
    sent = json.dumps(model_server.requests[-1])
    assert (sent.count("which you cannot see"), '"images"' in sent) == (2, False)


@pytest.mark.parametrize(
    ("status", "words"), [(400, "unknown variant `image_url`, expected `text`"), (500, "image input is not supported")]
)
def test_a_server_that_refuses_images_says_so_and_the_session_goes_on(make_agent, model_server, status, words):
    model_server.default = lambda body: Reply(words, status=status) if "image_url" in json.dumps(body) else "Hello."
    agent = make_agent(model="openai/mock")
    with pytest.raises(ModelError, match=r"refused an image.*a model that has vision"):
        agent.send("Look", images=[RED], session_id="s")
    assert len(model_server.requests) == 1
    assert agent.send("Hi", session_id="s").reply == "Hello."


@pytest.mark.parametrize("form", ["jpeg", "png", "webp"])
def test_a_photos_metadata_does_not_reach_the_provider(make_agent, model_server, form):
    exif = Image.Exif()
    exif.get_ifd(0x8825)[0x001C] = b"12 Elm Street"  # GPSAreaInformation
    photo = picture(form=form, exif=exif.tobytes())
    make_agent(model="openai/mock").send("Look", images=[photo])
    (part,) = (each for each in model_server.requests[0]["messages"][-1]["content"] if "image_url" in each)
    assert b"Elm Street" in photo and b"Elm Street" not in base64.b64decode(part["image_url"]["url"].partition(",")[2])
