"""Serves a post's frames. Each is blurred until the reviewer asks to see it."""

import io

from aiohttp import web
from PIL import Image

from workers.services.console.request import RequestContext

BLURRED = (10, 10)


def show_frame(request: RequestContext) -> web.Response:
    """Frames are found through an archived post, so that no other blob can be read."""
    post = request.archive.post(request["uri"])
    frames = {
        (index, number): frame
        for index, media in enumerate(post.media if post and post.cid == request["cid"] else ())
        for number, frame in enumerate(media.frames)
    }
    frame = frames.get((request.number("media"), request.number("frame")))
    if not (frame and (picture := request.blobs.get(frame.key))):
        return web.Response(status=404, text="That frame is not kept.\n")
    if request["clear"]:
        return web.Response(body=picture, content_type="image/jpeg")
    image, blurred = Image.open(io.BytesIO(picture), formats=["JPEG"]), io.BytesIO()
    image.thumbnail(BLURRED)
    image.save(blurred, "PNG")
    return web.Response(body=blurred.getvalue(), content_type="image/png")
