"""What the benchmarks share: their arguments and their banks."""

import argparse
from pathlib import Path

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
