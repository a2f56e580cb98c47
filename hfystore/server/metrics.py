"""Prometheus metrics, and a line of log for each request. Both name only its route."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hfystore.server.lanes import Lanes
from hfystore.server.replies import log


class Measured:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry, lanes: Lanes) -> None:
        self._app = app
        labels = ["route", "status"]
        self._count = Counter("hfystore_requests", "Requests answered", labels, registry=registry)
        self._seconds = Histogram(
            "hfystore_request_seconds", "Their time", ["route"], registry=registry
        )
        queued = Gauge("hfystore_admitted", "Work running or waiting", ["lane"], registry=registry)
        for lane in lanes.all:
            queued.labels(lane.name).set_function(lambda lane=lane: lane.admitted)  # type: ignore[misc]
        ProcessCollector(registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 0

        async def noted(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self._app(scope, receive, noted)
        if scope["type"] == "http":
            route, seconds = (
                getattr(scope.get("route"), "name", None) or "other",
                time.perf_counter() - began,
            )
            self._count.labels(route, status).inc()
            self._seconds.labels(route).observe(seconds)
            log.info("%s %d %.0f ms", route, status, 1e3 * seconds)
