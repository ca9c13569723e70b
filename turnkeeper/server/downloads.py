"""A session's files and images. Users and models choose their names and contents, so neither is trusted."""

import io
import re
from typing import Annotated
from urllib.parse import quote, urlencode

from fastapi import Query, Response
from starlette.convertors import StringConvertor, register_url_convertor

from turnkeeper.common.file import File
from turnkeeper.errors import InvalidInput
from turnkeeper.server import bodies
from turnkeeper.server.error_responses import Refusal
from turnkeeper.server.service import Visit, Visiting, guarded_router

_SESSION = "/sessions/{session_id:path}"
_PASSIVE_TYPE = re.compile(
    r"text/(plain|csv|markdown|tab-separated-values)|image/(png|jpeg|gif|webp)"
    r"|application/(json|pdf|vnd\.openxmlformats-officedocument\..*)"
)
"""Any other, such as HTML, SVG or a script, is sent as plain bytes, which no browser runs."""


class _ImageId(StringConvertor):
    """So that a session whose id holds "/images/" can still be read."""

    regex = "[0-9a-f]{32}"


register_url_convertor("image_id", _ImageId())
router = guarded_router("files")


@router.get(f"{_SESSION}/files/{{name}}", response_class=Response, responses={200: {"content": {"*/*": {}}}})
def download_file(
    session_id: str,
    name: str,
    visit: Visiting,
    version: Annotated[int | None, Query(ge=1, lt=2**31, description="Left out: the newest.")] = None,
    text: Annotated[bool, Query(description="Its text as the model reads it, in UTF-8, not its bytes.")] = False,
) -> Response:
    user_id = visit.user(session_id)
    try:
        file = visit.agent.sessions.file(session_id, name, user_id=user_id, version=version)
    except InvalidInput as error:
        raise Refusal(404, "not_found", str(error)) from None
    plain_name = re.sub(r"[^\w. -]", "_", file.name, flags=re.ASCII)  # For clients that do not read `filename*`.
    headers = {
        # Given as a header, so that Starlette does not claim that a text is in UTF-8.
        "Content-Type": file.media_type if _PASSIVE_TYPE.fullmatch(file.media_type) else "application/octet-stream",
        "Content-Disposition": f"attachment; filename=\"{plain_name}\"; filename*=UTF-8''{quote(file.name, safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    if text:
        return Response(file.text, headers=headers | {"Content-Type": "text/plain; charset=utf-8"})
    return Response(file.data, headers=headers)


@router.get(f"{_SESSION}/files/{{name}}/versions")
def list_versions(session_id: str, name: str, visit: Visiting) -> bodies.VersionList:
    """Oldest first."""
    return bodies.VersionList(versions=visit.agent.sessions.versions(session_id, name, user_id=visit.user(session_id)))


@router.get(f"{_SESSION}/files")
def list_files(session_id: str, visit: Visiting) -> bodies.FileList:
    """The newest version of each."""
    files = visit.agent.sessions.files(session_id, user_id=visit.user(session_id))
    return bodies.FileList.model_validate({"files": files})


@router.get(
    f"{_SESSION}/images/{{image_id:image_id}}", response_class=Response, responses={200: {"content": {"image/*": {}}}}
)
def get_image(session_id: str, image_id: str, visit: Visiting) -> Response:
    """One of a message's `images`, as it was given."""
    from PIL import Image

    user_id = visit.user(session_id)
    try:
        data = visit.agent.sessions.image(session_id, image_id, user_id=user_id)
    except InvalidInput as error:
        raise Refusal(404, "not_found", str(error)) from None
    with Image.open(io.BytesIO(data)) as picture:  # Many cameras write MPO, which is a JPEG with further frames.
        return Response(data, media_type=f"image/{picture.format}".lower().replace("mpo", "jpeg"))


def download_path(visit: Visit, session_id: str, file: File) -> str:
    """Where this request's client can get this version of the file."""
    query = urlencode({"version": file.version} | ({"userId": visit.queried_user} if visit.queried_user else {}))
    root = quote(visit.request.scope.get("root_path", ""))
    return f"{root}/v1/sessions/{quote(session_id, safe='')}/files/{quote(file.name, safe='')}?{query}"
