"""What the benchmarks share: their arguments, their banks and their tables."""

import argparse
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from hfystore import Bank
from hfystore.evaluation import beir
from hfystore.settings import DEFAULT_MODEL

# Settings for answers and abstention were chosen on the first 12 of SQuAD's 48 articles.
TUNING_ARTICLES = 12


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the folder that holds the BEIR folders")
    arguments.add_argument("--banks", type=Path, default=Path(".banks"), help="kept between runs")
    arguments.add_argument("--model", default=DEFAULT_MODEL)
    return arguments


def bank_path(given: argparse.Namespace, name: str, preset: str = "grounded") -> Path:
    return given.banks / f"{Path(given.model).name}-{preset}-{name}"


def bank_of(given: argparse.Namespace, name: str, preset: str = "grounded") -> Bank:
    """A set's corpus with default settings. It is encoded on the first run only."""
    bank = Bank.create(bank_path(given, name, preset), given.model, preset=preset, exist_ok=True)
    if failed := bank.ingest(given.data / name / "corpus.jsonl").failed:
        raise SystemExit(str(failed))
    return bank


def article_of(id_: str) -> int:
    """SQuAD's paragraphs have ids such as a12-p3."""
    return int(id_[1:].split("-")[0])


def held_out(folder: Path, count: int | None = None) -> list[beir.Question]:
    """A fixed sample of the questions of SQuAD or XQuAD that no setting was chosen on."""
    questions = beir.read_questions(folder)
    unseen = [q for q in questions if article_of(next(iter(q.relevant))) >= TUNING_ARTICLES]
    return beir.sample(unseen, count)


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = call(*arguments, **options)
    return time.perf_counter() - began, result


def print_machine() -> None:
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    cpu = torch.cpu.get_capabilities().get("cpu_name")
    print(f"{cpu}, {torch.get_num_threads()} threads, {gpu}", flush=True)


def print_row(name: str, figures: Mapping[str, Any]) -> None:
    def spelled(value: Any) -> str:
        if isinstance(value, list):
            return "{:.3f} ({:.3f}-{:.3f})".format(*value)
        return f"{value:.3f}" if isinstance(value, float) else str(value)

    print(f"{name:34}", "  ".join(f"{key} {spelled(v)}" for key, v in figures.items()), flush=True)
