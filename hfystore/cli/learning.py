"""Commands that learn from a bank."""

from pathlib import Path
from typing import Annotated

import typer

from hfystore.cli import arguments as a
from hfystore.cli.output import note, show, show_json
from hfystore.cli.progress import progress_bar
from hfystore.errors import InputError

Split = Annotated[str, typer.Option(help="In a BEIR folder, the name of the file in qrels/.")]
Pairs = Annotated[
    Path | None, typer.Option(help="A BEIR folder, or records with a question and an id.")
]
Answers = Annotated[
    Path, typer.Argument(help="A BEIR folder, or records with a question and an answer.")
]


def tune(
    bank: a.BankPath,
    pairs: Pairs = None,
    split: Split = "train",
    undo: Annotated[bool, typer.Option("--undo", help="Return to the untuned score.")] = False,
    model: a.SameModel = None,
    device: a.Device = None,
    as_json: a.AsJson = False,
) -> None:
    """Learn the bank's similarity, from pairs or from its own text. It stays usable meanwhile."""
    from hfystore.evaluation.pairs import read_pairs

    if undo and pairs:
        raise InputError("--undo takes no --pairs")
    with a.open_bank(bank, device, model) as opened, progress_bar() as bar:
        if undo:
            opened.untune(bar)
        else:
            given = None
            if pairs:
                questions, ids = zip(*read_pairs(pairs, split, "id"), strict=True)
                given = list(zip(questions, a.resolve_ids(opened, list(ids)), strict=True))
            report = opened.tune(given, bar)
    if undo:
        return show_json({"tuned": False}) if as_json else show("The bank is untuned.")
    if as_json:
        return show_json(report)
    change = f"{report.before:.3f} to {report.after:.3f}"
    show(f"nDCG@10 on {report.held_back:,} held-back pairs: {change}")
    if report.kept:
        return show("Kept. --undo returns to the untuned score.")
    if not (report.learned_from or report.margin):
        return show("Not kept: without --pairs, it takes 512 passages to learn from.")
    return show(f"Not kept: the gain must pass {report.margin:.3f} to be more than chance.")


def train(
    bank: a.BankPath,
    pairs: Answers,
    output: Annotated[Path, typer.Option("-o", "--output", help="The safetensors file to write.")],
    split: Split = "train",
    steps: Annotated[int, typer.Option(help="Of eight questions each.")] = 160,
    model: a.SameModel = None,
    device: a.Device = None,
) -> None:
    """Train an adapter with which `ask --adapter` answers from the aligned state."""
    from hfystore.evaluation.pairs import read_pairs

    given = read_pairs(pairs, split, "answer")
    with a.open_bank(bank, device, model) as opened:
        note(f"Training on {len(given):,} pairs")
        opened.train(given, output, steps)
    note(f"Wrote {output}")
