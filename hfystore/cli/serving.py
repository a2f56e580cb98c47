"""Commands that serve a bank to other programs."""

from typing import Annotated

import typer

from hfystore.cli import arguments as a
from hfystore.errors import needing

Host = Annotated[str, typer.Option(help="Any address but loopback needs an API key.")]
Key = Annotated[
    str | None, typer.Option(envvar="HFYSTORE_API_KEY", help="What clients send as a bearer token.")
]
Origins = Annotated[
    list[str] | None, typer.Option("--allow-origin", help="A site whose pages may call the server.")
]


def serve(
    bank: a.BankPath,
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    api_key: Key = None,
    origins: Origins = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every write.")] = False,
    model: a.SameModel = None,
    device: a.Device = None,
) -> None:
    """Serve the HTTP API and the web page."""
    with needing("server"):
        from hfystore.server.app import create_app
        from hfystore.server.running import listen, run

    with listen(host, port, api_key) as socket, a.open_bank(bank, device, model) as opened:
        run(create_app(opened, api_key, origins or (), read_only), socket)


def mcp(
    bank: a.BankPath,
    write: Annotated[bool, typer.Option("--write", help="Offer remember and forget.")] = False,
    http: Annotated[bool, typer.Option("--http", help="Streamable HTTP, not stdio.")] = False,
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8001,
    api_key: Key = None,
    device: a.Device = None,
    collection: a.InCollection = None,
) -> None:
    """Offer the bank's tools over the Model Context Protocol."""
    with needing("mcp"):
        from hfystore.integrations.mcp import create_server, http_app
        from hfystore.server.running import listen, run

    with a.open_collection(bank, collection, device) as opened:
        server = create_server(opened, write)
        if not http:
            return server.run()
        with listen(host, port, api_key) as socket:
            return run(http_app(server, api_key), socket, "/mcp")
