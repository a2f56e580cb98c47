"""Documents as JSON Lines."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from hfystore.documents.readers.records import to_record
from hfystore.records import Document
from hfystore.store.disk import writing_file


def export_documents(documents: Iterable[Document], file: IO[str] | str | os.PathLike[str]) -> int:
    """A file that is named appears whole or not at all. ASCII only, so no encoding is guessed."""
    lines = (json.dumps(to_record(document)) + "\n" for document in documents)
    if not isinstance(file, str | os.PathLike):
        return sum(file.write(line) > 0 for line in lines)
    with writing_file(Path(file)) as opened:
        return sum(opened.write(line.encode()) > 0 for line in lines)
