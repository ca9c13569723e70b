"""An agent as an HTTP service. It needs the `server` extra."""

from importlib.util import find_spec

from turnkeeper.errors import missing_extra

if not all(map(find_spec, ("fastapi", "uvicorn", "ag_ui"))):
    raise missing_extra("Serving over HTTP", "server")

from turnkeeper.server.app import create_app

__all__ = ["create_app"]
