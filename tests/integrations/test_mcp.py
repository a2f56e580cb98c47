"""The official client, over both transports."""

import asyncio
import sys

import httpx
from mcp import Client, StdioServerParameters

from hfystore import Document
from hfystore.integrations.mcp import create_server, http_app

# The model's load prints, and then waits until the test lets it go on.
SLOW_LOAD = """
import pathlib, sys, time
from hfystore.cli.app import main
from hfystore.edition import Edition
load, go = Edition.encoder.fget, pathlib.Path(sys.argv.pop())
def slowly(edition):
    print("noise", flush=True)
    while not go.exists():
        time.sleep(0.05)
    return load(edition)
Edition.encoder = property(slowly)
main()
"""


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def test_stdio_answers_while_the_model_loads(handbook, tmp_path):
    arguments, strays = ["-c", SLOW_LOAD, "mcp", str(handbook.path), str(tmp_path / "go")], []

    async def note(message):
        strays.append(message)

    server = StdioServerParameters(command=sys.executable, args=arguments)
    async with asyncio.timeout(90), Client(server, message_handler=note) as client:
        search = asyncio.create_task(client.call_tool("search", {"query": "ferry", "k": 1}))
        await asyncio.sleep(0.3)
        assert await names(client) == ["search", "fetch", "ask"]
        assert (await client.call_tool("remember", {"text": "x"})).is_error
        assert not search.done()
        (tmp_path / "go").touch()
        assert (await search).structured_content["results"][0]["id"] == handbook.search("ferry")[
            0
        ].id
    assert strays == []


async def test_http_remembers_and_forgets(serve, handbook):
    address = serve(http_app(create_server(handbook, write=True), None)) + "/mcp"
    async with Client(address) as client:

        async def call(name, **arguments):
            return (await client.call_tool(name, arguments)).structured_content

        id_ = (await call("remember", text="Walruses haul out.", metadata={"n": 1}))["id"]
        assert (await call("search", query="ferry", where={"n": 1}))["results"][0]["id"] == id_
        answer = await call("ask", question="Walruses haul out")  # the tiny model writes noise
        assert (answer["citations"] or answer["closest"])[0]["id"] == id_
        assert [await call("forget", ids=ids) for ids in ([], [id_])] == [
            {"deleted": n} for n in (0, 1)
        ]
        assert (await client.call_tool("forget", {})).is_error
        assert (await client.call_tool("search", {"query": "x", "filter": {"n": 1}})).is_error
        assert len(handbook) == 15

        handbook.add([Document(text := "Long. " * 4000, "long")])
        first = await call("fetch", id="long")
        rest = await call("fetch", id="long", start=first["next_start"])
        assert (first["text"] + rest["text"], rest["next_start"]) == (text, None)
        assert "no document" in (await client.call_tool("fetch", {"id": id_})).content[0].text
    foreign = httpx.post(address, headers={"Origin": "http://other.example"}, trust_env=False)
    assert foreign.status_code == 403
