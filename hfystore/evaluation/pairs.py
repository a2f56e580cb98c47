"""Questions with their documents or answers, from a BEIR folder or any file of records."""

import re
from pathlib import Path
from typing import Literal

from hfystore.documents.readers import load, read
from hfystore.documents.readers.source import Exported, Item, Skip
from hfystore.errors import ReadError
from hfystore.evaluation.beir import read_questions
from hfystore.records import Document


def read_pairs(path: Path, split: str, wanted: Literal["id", "answer"]) -> list[tuple[str, str]]:
    if path.is_dir():
        questions = read_questions(path, split)
        if wanted == "answer":
            return [(one.text, one.answers[0]) for one in questions if one.answers]
        return [(q.text, id_) for q in questions for id_, grade in q.relevant.items() if grade > 0]
    try:
        items = [item for item in read(load(path)) if not isinstance(item, Skip)]
        if not items:
            raise ReadError("it holds no record")
        return [_pair(item, number, wanted) for number, item in enumerate(items, 1)]
    except ReadError as error:
        raise ReadError(f"cannot read {path}: {error}") from error


def _pair(item: Item, number: int, wanted: str) -> tuple[str, str]:
    item = item.document if isinstance(item, Exported) else item
    if not isinstance(item, Document):
        raise ReadError(item.reason)
    fields = {name.strip().lower(): value for name, value in item.metadata.items()}
    if not str(item.id).startswith(f"{item.source}#"):  # such an id is made for a record without
        fields["id"] = item.id
    question, other = fields.get("question", fields.get("query")), fields.get(wanted)
    if question is None or other in (None, []):
        raise ReadError(f"record {number} needs the fields question and {wanted}")
    if wanted == "answer":  # a table's text has each cell as it was typed, such as 1.50
        typed = re.search(r"^answer: (.*)", item.text, re.IGNORECASE | re.MULTILINE)
        other = other[0] if isinstance(other, list) else other
        other = typed[1] if typed and isinstance(fields[wanted], int | float) else other
    return str(question), str(other)
