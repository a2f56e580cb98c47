"""Commands that measure a bank or a model."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from hfystore.cli import arguments as a
from hfystore.cli.output import note, show, show_json, show_table
from hfystore.errors import check_count


def evaluate(
    bank: a.BankPath,
    folder: Annotated[
        Path, typer.Argument(metavar="BEIR_FOLDER", help="Its corpus must be in the bank.")
    ],
    limit: Annotated[int | None, typer.Option(help="Rank only a sample of this size.")] = None,
    answers: Annotated[int, typer.Option(help="How many questions to answer too.")] = 100,
    split: Annotated[str, typer.Option(help="The name of the file in qrels/.")] = "test",
    hops: a.Hops = 0,
    inject: a.Inject = None,
    model: a.SameModel = None,
    device: a.Device = None,
    as_json: a.AsJson = False,
    collection: a.InCollection = None,
) -> None:
    """Measure ranking, and answers where the questions have them."""
    from hfystore.evaluation import beir
    from hfystore.evaluation.report import evaluate_answers, evaluate_ranking

    limit = None if limit is None else check_count("--limit", limit, 1)
    questions = beir.sample(beir.read_questions(folder, split), limit)
    asked = [q for q in questions if q.answers][: check_count("--answers", answers, 0)]
    with a.open_collection(bank, collection, device, model) as opened:
        note(f"Ranking for {len(questions):,} questions")
        result: dict[str, Any] = {"questions": len(questions)}
        result |= evaluate_ranking(opened, questions, hops=hops)
        if asked:
            note(f"Answering {len(asked):,} questions")
            result |= {"answered": len(asked)} | evaluate_answers(
                opened, asked, hops=hops, inject=inject
            )
    if as_json:
        show_json(result)
    else:
        show_table((name, _figure(value)) for name, value in result.items())


def calibrate(
    model: Annotated[str, typer.Argument(help="A model on the Hugging Face hub, or its folder.")],
    layer: Annotated[list[int] | None, typer.Option(help="A layer to try; repeatable.")] = None,
    data: Annotated[Path | None, typer.Option(help="A BEIR folder with answers.")] = None,
    device: a.Device = None,
    as_json: a.AsJson = False,
) -> None:
    """Measure ranking and injection layer by layer, and recommend where to split a model."""
    from hfystore.evaluation.calibration import measure_layers, recommend

    results = []
    for result in measure_layers(model, layer or (), data, device):
        note(f"Measured layer {result.layer}")
        results.append(result)
    rows = [asdict(result) | {"gain": result.gain} for result in results]
    if as_json:
        show_json({"layers": rows, "recommended": recommend(results)})
    else:
        show_table([list(rows[0]), *([*map(_figure, row.values())] for row in rows)])
        show(f"\nRecommended: --layer {recommend(results)}")


def _figure(value: Any) -> str:
    if isinstance(value, list):
        return "{:.3f} (95%: {:.3f} to {:.3f})".format(*value)
    return f"{value:.3f}" if isinstance(value, float) else str(value)
