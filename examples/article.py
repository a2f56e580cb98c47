"""Figures 3 and 4 and the nine conditions of the Late Interaction HFY article, for any bank.

    hfystore ingest kb examples/handbook --preset paper [--model MODEL]
    python examples/article.py kb "What is harbour pie made with?"

Needs matplotlib: pip install ".[plots]"
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hfystore import Bank, HfyError, Recall
from hfystore.evaluation.conditions import condition_prompts
from hfystore.evaluation.report import completions

ALPHAS = (1, 1.5, 1.8, 2, 2.5)
SHOWN = 8  # memories


def labels(recall: Recall) -> list[str]:
    return [(hit.title or hit.id)[-24:].replace("$", r"\$") for hit in recall.hits[:SHOWN]]


def weights_by_alpha(bank: Bank, question: str) -> Figure:
    figure = Figure((9, 4), layout="constrained")
    axes = figure.subplots()
    for n, alpha in enumerate(ALPHAS):
        recall = bank.recall(question, alpha=alpha, steps=1)
        weights = recall.weights[0, :SHOWN]
        axes.bar(np.arange(len(weights)) + (n - 2) * 0.16, weights, 0.16, label=f"alpha {alpha}")
    axes.set_xticks(range(len(weights)), labels(recall), rotation=30, ha="right")
    axes.set(ylabel="weight", title="Memory weights of the first step, by alpha")
    axes.legend()
    return figure


def trace_over_steps(bank: Bank, question: str) -> Figure:
    recall = bank.recall(question, steps=4)
    figure = Figure((9, 4), layout="constrained")
    panels = {"score": recall.scores, "weight": recall.weights}
    for axes, (name, values) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        lines = axes.plot(values[:, :SHOWN], marker="o")
        axes.set(xlabel="updates", ylabel=name, xticks=range(len(values)))
    figure.legend(lines, labels(recall), loc="outside right")
    figure.suptitle("Scores and weights over four steps")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("bank")
    parser.add_argument("question")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the plots")
    parser.add_argument("--max-new-tokens", type=int, default=64)
    given = parser.parse_args()
    try:
        bank = Bank.open(given.bank)
        prompts = condition_prompts(bank, given.question)
    except HfyError as error:
        raise SystemExit(f"error: {error}") from error
    given.out.mkdir(parents=True, exist_ok=True)
    weights_by_alpha(bank, given.question).savefig(given.out / "figure3.png", dpi=110)
    trace_over_steps(bank, given.question).savefig(given.out / "figure4.png", dpi=110)
    answers = completions(bank.encoder.model, list(prompts.values()), given.max_new_tokens)
    for name, answer in zip(prompts, answers, strict=True):
        print(f"## {name}\n{answer}\n")


if __name__ == "__main__":
    main()
