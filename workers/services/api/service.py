"""Serves the API's routes on one port."""

import structlog
from aiohttp import web

from streams.bus import Bus
from streams.errors import Misconfigured
from workers.resources import Resources
from workers.runtime.http import listening
from workers.runtime.shutdown import Stop
from workers.services.api.checker import Checker
from workers.services.api.moderations import ModerationHandler
from workers.services.api.uploads import UploadHandler
from workers.settings import address

log = structlog.get_logger()


class ApiService:
    """The database is first opened by a request, so that an outage at the start gives 503 too."""

    def __init__(self, resources: Resources) -> None:
        settings = resources.settings
        if not settings.upload_token:
            raise Misconfigured("uploads need a token: set SKYSIEVE_UPLOAD_TOKEN to a long random string")
        self._resources, self._blobs = resources, resources.blobs
        self._host, self._port = address("uploads", str(settings.uploads))
        self._token = settings.upload_token.get_secret_value()

    async def serve(self, bus: Bus, stop: Stop) -> None:
        resources = self._resources
        uploads = UploadHandler(
            resources.settings, self._token, self._blobs, lambda: resources.database, bus, stop
        )
        async with Checker(resources) as checker:
            app = web.Application()
            app.router.add_post("/uploads", uploads.create, expect_handler=uploads.expect)
            app.router.add_get("/uploads/{id:.+}", uploads.poll)
            app.router.add_post("/v1/moderations", ModerationHandler(self._token, checker).create)
            async with listening(app, self._host, self._port) as port:
                log.info("taking uploads", host=self._host, port=port)
                await stop.cancelling(checker.watch())
