"""Question sets in the BEIR layout: corpus.jsonl, queries.jsonl and qrels/test.tsv."""

import csv
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hfystore.documents.readers import load, read
from hfystore.documents.readers.source import Exported, Skip
from hfystore.errors import ReadError
from hfystore.records import Document


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    relevant: dict[str, int]  # the grade of each document that was judged
    answers: list[str] = field(default_factory=list)


def read_corpus(folder: Path) -> Iterator[Document]:
    for item in read(load(folder / "corpus.jsonl")):
        if isinstance(item, Document):
            yield item
        elif isinstance(item, Exported):
            yield item.document
        elif not isinstance(item, Skip):
            raise ReadError(f"{item.source}: {item.reason}")


def read_questions(folder: Path, split: str = "test") -> list[Question]:
    """The questions that have a relevant document. Answers come from `metadata.answers`."""
    path = folder / "qrels" / f"{split}.tsv"
    judged: dict[str, dict[str, int]] = {}
    try:
        for row in csv.reader(load(path).lines(), delimiter="\t"):
            if any(row) and (judged or row[-1].strip().isdigit()):  # not blank, not the header
                judged.setdefault(row[0], {})[row[-2]] = int(row[-1])
        path = folder / "queries.jsonl"
        records = [json.loads(line) for line in load(path).lines() if line.strip()]
        questions = [
            Question(id_, record["text"], judged[id_], _answers(record))
            for record in records
            if max(judged.get(id_ := str(record["_id"]), {}).values(), default=0) > 0
        ]
    except (ReadError, ValueError, LookupError, TypeError) as error:
        raise ReadError(f"cannot read {path} in the BEIR layout: {error}") from error
    if not questions:
        raise ReadError(f"no question in {folder} has a relevant document in qrels/{split}.tsv")
    return questions


def sample(questions: Sequence[Question], count: int | None) -> list[Question]:
    """The same `count` questions each time; a smaller sample is part of a larger one."""
    return random.Random(0).sample(questions, len(questions))[:count]


def _answers(record: dict) -> list[str]:
    answers = (record.get("metadata") or {}).get("answers") or []
    return [str(answer) for answer in ([answers] if isinstance(answers, str) else answers)]
