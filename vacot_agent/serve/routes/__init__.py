"""The API's routes, and what they share."""

from pathlib import Path
from typing import Annotated

from fastapi import Depends, Query, Request, Response

from vacot_agent.images import load_image, png_bytes
from vacot_agent.runs.pages import thumbnail
from vacot_agent.serve.service import Service


async def _service(request: Request) -> Service:
    return request.app.state.service


Served = Annotated[Service, Depends(_service)]
Side = Annotated[int | None, Query(ge=16, le=2048, description="Shrink it to this many pixels on its longer side.")]
PICTURE_REPLY: dict[int | str, dict] = {200: {"content": {"image/png": {}, "image/jpeg": {}}}}


def picture(request: Request, path: Path, side: int | None = None) -> Response:
    """A browser asks each time whether its copy is still good, since a name may come to mean another picture."""
    stat = path.stat()
    headers = {"etag": f'"{stat.st_mtime_ns:x}-{stat.st_size:x}"', "cache-control": "private, no-cache"}
    if request.headers.get("if-none-match") == headers["etag"]:
        return Response(status_code=304, headers=headers)
    if side is None:
        file = path.read_bytes() if path.suffix == ".png" else png_bytes(load_image(path))  # a photo put in by hand
        return Response(file, headers=headers, media_type="image/png")
    small = thumbnail(load_image(path, None), side)
    return Response(small.data, headers=headers, media_type=f"image/{small.format}")
