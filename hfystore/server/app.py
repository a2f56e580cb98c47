"""The application: its routes, its page, and what wraps them."""

import re
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import PurePath
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.exceptions import HTTPException

from hfystore.bank import Bank
from hfystore.errors import InputError
from hfystore.server import chat, documents, retrieval
from hfystore.server.guard import Guard
from hfystore.server.lanes import Lanes, Work
from hfystore.server.metrics import Measured
from hfystore.server.replies import Refusal, error_reply
from hfystore.server.schemas import ErrorReply
from hfystore.web import STATIC

_PUBLIC = ("/", "/docs", "/health", "/openapi.json")
router = APIRouter(tags=["Service"])


def create_app(
    bank: Bank, api_key: str | None = None, origins: Collection[str] = (), read_only: bool = False
) -> FastAPI:
    """Without `api_key`, it answers only requests that are addressed to this machine's loopback."""
    origins = [origin.rstrip("/").lower() for origin in origins]
    if not all(re.fullmatch(r"[\w-]+://[^/*]+", origin) for origin in origins):
        raise InputError("an allowed origin names one site, such as https://app.example")
    lanes, registry = Lanes(bank, read_only), CollectorRegistry()

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        lanes.searches.step(bank.search, "Loads the lower layers before a client needs them.")
        yield

    app = FastAPI(
        title="hfystore",
        version=version("hfystore"),
        docs_url=None,  # these two would load scripts from other hosts
        redoc_url=None,
        lifespan=lifespan,
        responses={
            kind: {"model": ErrorReply, "description": "An error"} for kind in ("4XX", "5XX")
        },
        exception_handlers={HTTPException: _refuse, RequestValidationError: _refuse},
    )
    app.state.lanes, app.state.registry = lanes, registry
    for part in (retrieval.router, chat.router, documents.router, router):
        app.include_router(part)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_middleware(Guard, api_key, origins, lambda p: p in _PUBLIC or p.startswith("/static/"))
    if origins:
        every = ["*"]
        app.add_middleware(CORSMiddleware, list(origins), allow_methods=every, allow_headers=every)
    app.add_middleware(Measured, registry, lanes)
    return app


async def _refuse(_request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first = max(error.errors(), key=lambda one: len(one["loc"]))  # the nearest of a union's
        place = ".".join(str(part) for part in first["loc"][1:] if "[" not in str(part))
        error = Refusal(400, f"{place or 'the body'}: {first['msg']}", place or None)
    return error_reply(error)


@router.get("/health")
async def health(work: Work) -> dict[str, str]:
    """Fails if the bank cannot be read. Needs no key."""
    await work.reads.run(len, work.bank)
    return {"status": "ok"}


@router.get("/v1/info")
async def info(work: Work) -> dict[str, Any]:
    """The bank's settings and size."""
    about = await work.reads.run(work.bank.info)
    return about | {"path": PurePath(work.bank.path).name, "read_only": work.read_only}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """In Prometheus's format."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/", include_in_schema=False)
async def page() -> FileResponse:
    return FileResponse(STATIC / "index.html")


@router.get("/docs", include_in_schema=False)
async def api_page() -> FileResponse:
    return FileResponse(STATIC / "api.html")
