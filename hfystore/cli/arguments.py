"""Arguments that several commands share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hfystore.errors import InputError
from hfystore.values import parse_json

if TYPE_CHECKING:
    from hfystore.bank import Bank
    from hfystore.collection import Collection

TRUSTED = ContextVar("trust_remote_code", default=False)

BankPath = Annotated[
    str, typer.Argument(metavar="BANK", help="The bank's folder, or its s3:// address.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
Filter = Annotated[
    str | None,
    typer.Option(
        "--where", metavar="JSON", help="A filter on metadata, id, source, title or updated."
    ),
]
InCollection = Annotated[
    str | None,
    typer.Option("--collection", metavar="NAME", help="Default: the bank's own documents."),
]
Hops = Annotated[int, typer.Option(help="Search again from what was found, this many times.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1... Default: CUDA if present.")]
Model = Annotated[str | None, typer.Option(help="A model on the Hugging Face hub, or its folder.")]
SameModel = Annotated[
    str | None, typer.Option("--model", help="Another place of the bank's model.")
]
Embedder = Annotated[
    str | None, typer.Option(help="The sentence encoder's name or folder; none for one model only.")
]
Layer = Annotated[int | None, typer.Option(help="How many layers run below the split.")]
Preset = Annotated[str | None, typer.Option(help="grounded (the default) or paper.")]
KeysOnly = Annotated[
    bool | None,
    typer.Option("--keys-only/--with-states", help="Store no states: a third of the size."),
]
Inject = Annotated[str | None, typer.Option(help="states, aligned, text or none.")]


def open_bank(path: str, device: str | None = None, model: str | None = None) -> "Bank":
    from hfystore.bank import Bank

    return Bank.open(path, device=device, model=model, trust_remote_code=TRUSTED.get())


@contextmanager
def open_collection(
    path: str, name: str | None, device: str | None = None, model: str | None = None
) -> Iterator["Collection"]:
    with open_bank(path, device, model) as bank:
        yield bank if name is None else bank.collection(name)


def parse_filter(text: str | None) -> Any:
    return parse_json("--where", text)


def parse_metadata(pairs: list[str]) -> dict[str, Any]:
    """A value that is JSON, such as 2024 or true, keeps its type; 007 and 1.10 stay as typed."""
    metadata = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise InputError(f"--meta must be KEY=VALUE, not {pair!r}")
        try:
            parsed = json.loads(value, parse_constant=str)
            is_respelled = isinstance(parsed, float) and repr(parsed) != value
            metadata[key] = value if is_respelled else parsed
        except (ValueError, RecursionError):
            metadata[key] = value
    return metadata


def resolve_ids(bank: "Collection", given: list[str]) -> list[str]:
    """Each as it is, if the bank has such an id; else as a path to a file, if it has that."""
    paths = [str(Path(name).resolve()) for name in given]
    held = bank.holds([*given, *paths])
    return [
        path if name not in held and path in held else name
        for name, path in zip(given, paths, strict=True)
    ]
