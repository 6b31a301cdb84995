"""The page with a month's transparency figures."""

import time

from aiohttp import web

from streams.errors import Misconfigured
from streams.ledger.transparency import month_of
from workers.admin.transparency import monthly_report
from workers.services.console.request import RequestContext


def show_report(request: RequestContext) -> web.Response:
    try:
        report = monthly_report(request.database, request["month"] or month_of(time.time()))
    except Misconfigured as error:
        return request.refusal(400, f"There is no such month: {error}.")
    return request.page("transparency", report=report)
