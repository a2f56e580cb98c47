"""Commands that search a bank and answer from it."""

import sys
from collections.abc import Callable
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hfystore.cli import arguments as a
from hfystore.cli.output import note, show, show_hit, show_json, show_sources
from hfystore.errors import HfyError, InputError
from hfystore.records import Answer

if TYPE_CHECKING:
    from hfystore.collection import Collection

Shortlist = Annotated[int | None, typer.Option("-k", help="Passages to choose the evidence from.")]
NewTokens = Annotated[int, typer.Option(help="The longest answer.")]
Abstain = Annotated[bool, typer.Option(help="Decline when the evidence does not answer.")]
System = Annotated[str | None, typer.Option(help="A system prompt.")]
Stop = Annotated[list[str] | None, typer.Option(help="End the answer before this text.")]
Temperature = Annotated[float, typer.Option(help="0 is greedy.")]
RetrieveEvery = Annotated[
    int | None, typer.Option(metavar="TOKENS", help="Retrieve again during a long answer.")
]


def search(
    bank: a.BankPath,
    query: str,
    k: Annotated[int, typer.Option("-k", help="How many passages.")] = 10,
    where: a.Filter = None,
    hops: a.Hops = 0,
    distinct: Annotated[bool, typer.Option("--distinct", help="One passage a document.")] = False,
    min_score: Annotated[float | None, typer.Option(help="Leave weaker hits out.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten passages.")] = False,
    model: a.SameModel = None,
    device: a.Device = None,
    as_json: a.AsJson = False,
    collection: a.InCollection = None,
) -> None:
    """Find the passages that best match a query."""
    with a.open_collection(bank, collection, device, model) as opened:
        hits = opened.search(query, k, a.parse_filter(where), distinct, hops, min_score=min_score)
        if as_json:
            return show_json(hits)
        marks = opened.matched_words(query, [hit.text for hit in hits])
    for rank, (hit, spans) in enumerate(zip(hits, marks, strict=True), 1):
        show_hit(rank, hit, spans, full)
    return None if hits else note("No passage was found.")


def explain(
    bank: a.BankPath,
    query: str,
    output: Annotated[Path, typer.Option("-o", "--output", help="The HTML file to write.")],
    k: Annotated[int, typer.Option("-k", help="How many passages.")] = 8,
    where: a.Filter = None,
    steps: Annotated[int | None, typer.Option(help="HFY steps. Default: the preset's.")] = None,
    model: a.SameModel = None,
    device: a.Device = None,
    collection: a.InCollection = None,
) -> None:
    """Write a page that shows why a query recalls what it does."""
    from hfystore.web import explanation_page

    with a.open_collection(bank, collection, device, model) as opened:
        page = explanation_page(opened.explain(query, k, a.parse_filter(where), steps))
    try:
        output.write_text(page, "utf-8")
    except OSError as error:
        raise HfyError(f"cannot write {output}: {error.strerror}") from error
    note(f"Wrote {output}")


def _answering(
    inject: a.Inject = None,
    k: Shortlist = None,
    where: a.Filter = None,
    hops: a.Hops = 0,
    max_new_tokens: NewTokens = 256,
    abstain: Abstain = True,
    system: System = None,
    stop: Stop = None,
    temperature: Temperature = 0.0,
    top_p: float = 1.0,
    top_k: int = 0,
    repetition_penalty: float = 1.0,
    seed: int | None = None,
    retrieve_every: RetrieveEvery = None,
    adapter: Annotated[Path | None, typer.Option(help="A file from `hfystore train`.")] = None,
) -> None:
    """The options of `Bank.ask` that the commands offer."""


def _with_answering_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer those options in place of the command's `**given`."""
    *own, _ = signature(command).parameters.values()
    vars(command)["__signature__"] = Signature([*own, *signature(_answering).parameters.values()])
    return command


@_with_answering_options
def ask(
    bank: a.BankPath,
    question: str,
    model: a.SameModel = None,
    device: a.Device = None,
    as_json: a.AsJson = False,
    collection: a.InCollection = None,
    **given: Any,
) -> None:
    """Answer a question from the bank, and name the sources."""
    with a.open_collection(bank, collection, device, model) as opened:
        _answer(opened, question, _options(given), as_json)


@_with_answering_options
def chat(
    bank: a.BankPath,
    model: a.SameModel = None,
    device: a.Device = None,
    collection: a.InCollection = None,
    **given: Any,
) -> None:
    """Ask one question after another. /new forgets the conversation; /quit or Ctrl-D ends it."""
    from hfystore.answering.options import AskOptions

    options, history = _options(given), list[tuple[str, str]]()
    AskOptions(**options)
    with a.open_collection(bank, collection, device, model) as opened:
        while (question := _read_line()) not in (None, "/quit"):
            if question == "/new":
                history.clear()
            elif question:
                try:
                    answer = _answer(opened, question, options | {"history": history}, False)
                except InputError as error:
                    note(f"error: {error}")
                    continue
                show()
                if not answer.abstained:  # a question off the topic would mislead the next search
                    history += [("user", question), ("assistant", answer.text)]


def _options(given: dict[str, Any]) -> dict[str, Any]:
    return given | {"where": a.parse_filter(given["where"])}


def _answer(bank: "Collection", question: str, options: dict[str, Any], as_json: bool) -> Answer:
    stream = bank.stream(question, **options)
    if as_json:
        show_json(answer := stream.finish())
        return answer
    for piece in stream:
        show(piece, end="")
    show()
    show_sources(answer := stream.finish())
    return answer


def _read_line() -> str | None:
    if sys.stdin.isatty():
        print("> ", end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    return line.strip() if line else None
