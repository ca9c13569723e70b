"""Images over HTTP, natively and as Chat Completions."""

import pytest
from fastapi.testclient import TestClient

from support.images import BLUE, RED, encoded, image_part, noise, seen
from turnkeeper.server import create_app


def client_of(agent, **options):
    return TestClient(create_app(agent, **options), base_url="http://127.0.0.1", client=("127.0.0.1", 1))


def chat(client, *messages, **more):
    return client.post("/v1/chat/completions", json={"messages": messages, **more})


def user(*parts):
    return {"role": "user", "content": parts}


def test_a_turn_takes_images_and_the_session_serves_them_to_its_owner(make_agent):
    agent = make_agent("Seen.")
    client, images = client_of(agent), [encoded(RED), image_part(BLUE)["image_url"]["url"]]
    assert client.post("/v1/turns", json={"message": "", "images": images, "sessionId": "a/images/b"}).is_success
    assert seen(agent.script.requests[0]) == [RED, BLUE]
    listed = client.get("/v1/sessions/a/images/b").json()["messages"][0]["images"][1]
    path = f"/v1/sessions/a/images/b/images/{listed['id']}"
    served = client.get(path)
    assert (served.content, served.headers["content-type"], listed["mediaType"]) == (BLUE, "image/png", "image/png")
    assert client.get(path, params={"userId": "bob"}).status_code == 404
    assert client.get(f"/v1/sessions/a/images/b/images/{'0' * 32}").status_code == 404


@pytest.mark.parametrize("stream", [False, True])
def test_no_address_or_path_is_opened(make_agent, model_server, tmp_path, monkeypatch, stream):
    asked = []
    monkeypatch.setattr(model_server.RequestHandlerClass, "do_GET", lambda handler: asked.append(handler.path))
    (path := tmp_path / "shot").write_bytes(RED)
    agent = make_agent()
    client = client_of(agent)
    for given in (f"{model_server.url}/a.png", str(path), path.name, path.as_uri()):
        native = client.post("/v1/turns", json={"message": "Look", "images": [given], "stream": stream})
        compatible = chat(client, user({"type": "image_url", "image_url": {"url": given}}), stream=stream)
        for answer in (native, compatible):
            assert answer.is_client_error and "Image 1" in answer.json()["error"]["message"]
    assert (asked, agent.sessions.list()) == ([], [])


def test_images_have_a_limit_of_their_own(make_agent):
    client = client_of(make_agent("Seen.", "Seen."), max_body_bytes=1000, max_image_bytes=60_000)

    def statuses(text, image):
        native = client.post("/v1/turns", json={"message": text, "images": [encoded(image)]})
        return native.status_code, chat(client, user({"type": "text", "text": text}, image_part(image))).status_code

    assert statuses("Look", noise(100)) == (200, 200)
    assert statuses("Look", noise(200)) == (413, 413)
    assert statuses('"images": ["' + "x" * 1000, RED) == (413, 413)


def test_a_chat_clients_history_is_recognised_by_its_images_too(make_agent):
    agent = make_agent(*["Seen."] * 4)
    client, reply = client_of(agent), {"role": "assistant", "content": "Seen."}
    question = {"role": "user", "content": "Its colour?"}
    first = chat(client, user(image_part(RED))).headers["x-session-id"]
    assert chat(client, user(image_part(BLUE)), reply, question).headers["x-session-id"] != first
    assert chat(client, user(image_part(RED)), reply, question).headers["x-session-id"] == first
    assert chat(client, user(image_part(BLUE)), model="turnkeeper-plain").is_success
    assert [seen(request) for request in agent.script.requests] == [[RED], [BLUE], [RED], [BLUE]]
