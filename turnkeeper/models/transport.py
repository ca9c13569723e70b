"""HTTP as both Ollama and Chat Completions servers need it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import httpx

from turnkeeper.errors import ModelError, ModelUnavailable
from turnkeeper.models.failures import timed_out


def client(url: httpx.URL, headers: Mapping[str, str] | None) -> httpx.Client:
    # A proxy that is set for the internet cannot reach this machine's own server.
    remote = url.scheme == "https" or url.host not in ("127.0.0.1", "localhost", "::1")
    limits = httpx.Limits(max_connections=None)
    return httpx.Client(base_url=url, headers=headers, limits=limits, trust_env=remote, follow_redirects=True)


@contextmanager
def failures(model: str, seconds: float, unreachable: str, unreadable: str) -> Iterator[None]:
    """The two messages are for a server that does not answer, and one that speaks another protocol."""
    try:
        yield
    except (httpx.ReadTimeout, httpx.WriteTimeout):
        raise timed_out(model, seconds) from None
    except httpx.HTTPError:
        raise ModelUnavailable(unreachable) from None
    except (ValueError, AttributeError, TypeError) as error:
        raise ModelError(unreadable) from error


def lines(response: httpx.Response) -> Iterator[bytes]:
    """`iter_lines` also splits at Unicode line breaks, which JSON strings may hold."""
    rest = b""
    for chunk in response.iter_bytes():
        *whole, rest = (rest + chunk).split(b"\n")
        yield from filter(bytes.strip, whole)
    if rest.strip():
        yield rest


def error_text(response: httpx.Response) -> str:
    """The server's own words, with its error code if it gives one."""
    response.read()
    with suppress(ValueError, LookupError, TypeError):
        error = response.json()["error"]
        return (
            " ".join(map(str, filter(None, (error.get("code"), error["message"]))))
            if isinstance(error, dict)
            else str(error)
        )
    return response.text
