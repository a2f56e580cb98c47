"""What the benchmarks share: their arguments and their banks."""

import argparse
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import sets

from hfystore import Bank
from hfystore.evaluation import beir
from hfystore.settings import DEFAULT_MODEL


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the folder that holds the BEIR folders")
    arguments.add_argument("--manuals", type=Path, default=Path("/usr/share/doc"))
    arguments.add_argument("--banks", type=Path, default=Path(".banks"), help="kept between runs")
    arguments.add_argument("--model", default=DEFAULT_MODEL)
    return arguments


def bank_path(given: argparse.Namespace, name: str, preset: str = "grounded") -> Path:
    return given.banks / f"{Path(given.model).name}-{preset}-{name}"


def bank_of(given: argparse.Namespace, name: str, preset: str = "grounded") -> Bank:
    """A BEIR folder's corpus with default settings. It is encoded on the first run only."""
    return _filled(given, name, list(beir.read_corpus(given.data / name)), preset)


def banks_of(
    given: argparse.Namespace, name: str, half: str, most: int
) -> Iterator[tuple[Bank, list[sets.Question]]]:
    """Each bank of a set, with one half of its questions."""
    for corpus in sets.corpora(name, half, given.data, given.manuals, most):
        yield _filled(given, corpus.name, corpus.documents, "grounded"), corpus.questions


def held_out(folder: Path, count: int | None = None) -> list[beir.Question]:
    """A fixed sample from the report half of SQuAD or XQuAD."""
    questions = beir.read_questions(folder)
    return beir.sample([q for q in questions if sets.article_of(min(q.relevant)) % 2], count)


def _filled(given: argparse.Namespace, name: str, documents: list, preset: str) -> Bank:
    """All banks start as copies of an empty one, and share its models and today's weights."""
    empty = _empty(bank_path(given, "empty", preset), given.model, preset)
    if not (path := bank_path(given, name, preset)).exists():
        shutil.copytree(empty.path, path)
    bank = Bank.open(path)
    bank.edition.loaded = empty.encoder
    if len(bank) != len(documents):
        bank.add(documents)
        bank.optimize()
    return bank


@cache
def _empty(path: Path, model: str, preset: str) -> Bank:
    shutil.rmtree(path, ignore_errors=True)
    return Bank.create(path, model, preset=preset)
