"""Listening, safely by default."""

import ipaddress
import logging
import socket
import sys

import uvicorn
from starlette.types import ASGIApp

from hfystore.errors import HfyError, InputError


def listen(host: str, port: int, api_key: str | None) -> socket.socket:
    try:
        family, _, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (api_key or ipaddress.ip_address(address[0]).is_loopback):
            raise InputError(f"serving on {host} needs an API key: set HFYSTORE_API_KEY")
        bound = socket.create_server(address[:2], family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        raise HfyError(f"cannot listen on {host}:{port}: {error}") from error
    # asyncio turns Nagle's delay off only on sockets that name their protocol.
    return socket.socket(family, socket.SOCK_STREAM, protocol, bound.detach())


def run(app: ASGIApp, listening: socket.socket, path: str = "/") -> None:
    host, port = listening.getsockname()[:2]
    name = f"[{host}]" if ":" in host else host
    print(f"Serving on http://{name}:{port}{path}", file=sys.stderr, flush=True)
    logging.getLogger("hfystore").addHandler(logging.StreamHandler())
    logging.getLogger("hfystore").setLevel(logging.INFO)
    # uvicorn's access log would hold ids and filters.
    config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([listening])
