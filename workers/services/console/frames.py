"""Serving a post's frames. Until one is asked for, the browser gets only its colours."""

import io

from aiohttp import web
from PIL import Image

from workers.services.console.request import RequestContext

BLURRED = (10, 10)


def show_frame(visit: RequestContext) -> web.Response:
    """Only by way of an archived post, so that no other blob can be read, nor a deleted post's."""
    post = visit.resources.archive.post(visit["uri"])
    media = dict(enumerate(post.media if post and post.cid == visit["cid"] else ())).get(
        visit.number("media")
    )
    frame = dict(enumerate(media.frames if media else ())).get(visit.number("frame"))
    if not (frame and (picture := visit.resources.blobs.get(frame.key))):
        return web.Response(status=404, text="That frame is not kept.\n")
    if visit["clear"]:
        return web.Response(body=picture, content_type="image/jpeg")
    image, blurred = Image.open(io.BytesIO(picture), formats=["JPEG"]), io.BytesIO()
    image.thumbnail(BLURRED)
    image.save(blurred, "PNG")
    return web.Response(body=blurred.getvalue(), content_type="image/png")
