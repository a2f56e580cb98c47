"""What every request must pass: its host, its origin, its key and its size."""

import hmac
import re
from collections.abc import Callable, Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hfystore.server.replies import Refusal, error_reply

LARGEST_BODY = 32 << 20
LARGEST_UPLOAD = 256 << 20
_ALL_BODIES = 1 << 30  # of the requests in progress
_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_REPLY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    ),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        api_key: str | None,
        origins: Collection[str] = (),
        is_public: Callable[[str], bool] = lambda _path: False,
    ) -> None:
        self._app, self._key, self._origins, self._is_public = app, api_key, origins, is_public
        self._held = 0  # bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        limit = LARGEST_UPLOAD if scope["path"].endswith("/upload") else LARGEST_BODY
        taken, started = 0, False

        async def counted() -> Message:
            nonlocal taken
            message = await receive()
            taken += (size := len(message.get("body", b"")))
            self._held += size
            _check_size(taken, limit)
            if size and self._held > _ALL_BODIES:
                raise Refusal(429, "the server holds too many large requests: try again")
            return message

        async def marked(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                message["headers"], started = [*message.get("headers", ()), *_REPLY_HEADERS], True
            await send(message)

        try:
            self._admit(scope, headers := Headers(scope=scope))
            _check_size(int(headers.get("content-length", 0)), limit)
            await self._app(scope, counted, marked)
        except Exception as error:
            refusal = error_reply(error)
            if not started:
                await refusal(scope, receive, marked)
        finally:
            self._held -= taken
        return None

    def _admit(self, scope: Scope, headers: Headers) -> None:
        host, origin = headers.get("host", ""), headers.get("origin")
        # Another site can point its own name at this machine, but it cannot know the key.
        if not self._key and not _LOOPBACK.fullmatch(host):
            raise Refusal(403, "without an API key, only a loopback Host is served")
        is_public = self._is_public(scope["path"])
        if origin is None:
            is_foreign = (
                headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_public
            )
        else:
            is_foreign = origin.partition("://")[2] != host and origin not in self._origins
        if is_foreign:
            raise Refusal(403, "a page of another site may not call this server")
        if self._key and not is_public:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode("latin-1"), self._key.encode())
            if not (is_right and scheme.lower() == "bearer"):
                raise Refusal(401, "send the API key as Authorization: Bearer KEY")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(413, f"the request is larger than the limit of {limit >> 20} MiB")
