"""The `hfystore` program: its commands, and how it ends."""

import gc
import io
import sys
from typing import Annotated

import typer

from hfystore.cli import arguments as a
from hfystore.cli import asking, ingesting, learning, maintaining, managing, measuring, serving
from hfystore.cli.output import note
from hfystore.errors import HfyError, InputError

app = typer.Typer(
    help="Store documents as a language model's hidden states, search them, and answer from them.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(ingesting.ingest)
app.command()(asking.search)
app.command()(asking.ask)
app.command()(asking.chat)
app.command()(asking.explain)
app.command()(serving.serve)
app.command()(serving.mcp)
app.command("list")(managing.list_documents)
app.command()(managing.get)
app.command()(managing.delete)
app.command()(managing.export)
app.command()(managing.sources)
app.command()(managing.drop)
app.command()(maintaining.collections)
app.command()(maintaining.copy)
app.command()(maintaining.info)
app.command()(maintaining.check)
app.command()(maintaining.optimize)
app.command()(maintaining.reencode)
app.command()(maintaining.migrate)
app.command()(learning.tune)
app.command()(learning.train)
app.command("eval")(measuring.evaluate)
app.command()(measuring.calibrate)


@app.callback()
def _before_a_command(
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Let the model run code of its own.")
    ] = False,
) -> None:
    a.TRUSTED.set(trust_remote_code)


def run(arguments: list[str]) -> int:
    """The exit status: 0, 1 for a failure, or 2 for a wrong call."""
    try:
        return app(arguments or ["--help"], prog_name="hfystore", standalone_mode=False) or 0
    except HfyError as error:
        note(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except typer.TyperException as error:
        note(f"error: {error.format_message()}")
        return 2
    except (typer.Abort, KeyboardInterrupt):
        return 130


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a document's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    # torch and transformers make a million lasting objects, which each collection would walk.
    gc.set_threshold(500_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
