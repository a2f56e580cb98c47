"""The `hfystore` program: its commands, and how it ends."""

import io
import sys

import typer

from hfystore.cli import asking, managing, measuring
from hfystore.cli.output import note
from hfystore.errors import HfyError, InputError

app = typer.Typer(
    help="Store documents as a language model's hidden states, search them, and answer from them.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(managing.ingest)
app.command()(asking.search)
app.command()(asking.ask)
app.command()(asking.chat)
app.command("list")(managing.list_documents)
app.command()(managing.get)
app.command()(managing.delete)
app.command()(managing.info)
app.command()(managing.optimize)
app.command()(managing.reencode)
app.command("eval")(measuring.evaluate)
app.command()(measuring.calibrate)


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
    except typer.Abort:
        return 130


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a document's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))
