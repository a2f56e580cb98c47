"""Replies that come in pieces, and work that stops when its client leaves."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from hfystore.server.replies import Refusal, describe

T = TypeVar("T")


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """For a request whose body has been read."""

    async def leaves() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.ensure_future(work), asyncio.create_task(leaves())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise Refusal(499, "the client left")
        return working.result()
    finally:
        working.cancel()
        watching.cancel()


class Stream(StreamingResponse):
    """Closes its source however the reply ends, which gives the source's turn back."""

    def __init__(
        self, first: Any, rest: AsyncGenerator[Any], spell: Callable[[Any], str], kind: str
    ):
        async def pieces() -> AsyncGenerator[str]:
            yield spell(first)
            try:
                async for item in rest:
                    yield spell(item)
            except Exception as error:
                yield spell(describe(error)[1])

        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(pieces(), headers=headers, media_type=kind)
        self._source = rest

    @classmethod
    async def of(
        cls, request: Request, items: AsyncGenerator[Any], spell: Callable[[Any], str], kind: str
    ) -> "Stream":
        """An error before the first item still gets its own status."""
        return cls(await while_connected(request, anext(items)), items, spell, kind)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._source):
            await super().__call__(scope, receive, send)
