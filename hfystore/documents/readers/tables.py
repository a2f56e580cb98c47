"""CSV and TSV, and finding the header of any table."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from hfystore.documents.readers.records import ID_FIELDS, TEXT_FIELDS, from_record
from hfystore.documents.readers.source import Item, Source
from hfystore.errors import ReadError
from hfystore.records import Failure

Cells = Sequence[str]

LEADING_ROWS = 100  # the separator and the header are judged on these
_SEPARATORS = ",;\t|"
# Codes such as 007, 1e5 and card numbers are not numbers.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+][0-9]{1,2})?")
_DECIMAL_COMMA = re.compile(r"-?\d+,(?:\d{1,2}|\d{4,})")  # with three digits, it may be thousands


def read_csv(source: Source) -> Iterator[Item]:
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    lines = source.lines().readlines()
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\n', lines[0], re.IGNORECASE)):
        separator, lines[0] = declared[1], "\n"
    else:
        order = _SEPARATORS if source.ending == "csv" else "\t" + _SEPARATORS
        separator = max(order, key=lambda candidate: _fit(lines, candidate))
    rows = _rows(lines, separator)
    leading = list(islice(rows, LEADING_ROWS))
    if not leading:
        return
    first = find_header([cells for _, cells in leading])
    header = leading[first][1]
    names = column_names(header)
    for line, cells in chain(leading[first + 1 :], rows):
        if len(names) == 1:  # nothing to separate, so a comma needs no quotes
            cells = [separator.join(cells)]
        if len(cells) > len(names):
            reason = f"line {line} has {len(cells)} cells, and the header {len(names)}"
            yield Failure(source.label, f"{reason}: put quotes around a cell with {separator!r}")
        elif [cell.strip() for cell in cells] != [cell.strip() for cell in header]:
            yield from_record(_record(names, cells, separator), source, f"line {line}")


def find_header(rows: Sequence[Cells]) -> int:
    """The first row that is as wide as the table. Those above it are titles or notes."""
    usual = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
    for n, cells in enumerate(rows):
        filled = [cell.strip().lower() for cell in cells if cell.strip()]
        # The first column may have no name, as when it numbers the rows.
        if set(filled) & set(TEXT_FIELDS) or len(filled) + (not cells[0].strip()) >= usual:
            return n
        if len(filled) > 2 and 2 * len(filled) > usual:
            return n
    return 0


def column_names(header: Cells) -> list[str]:
    """Each column gets a name of its own."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = " ".join(cell.split()) or f"column {number}"
        names[f"{name} {number}" if name in names else name] = None
    return list(names)


def trimmed(cells: Cells) -> Cells:
    """Without the empty cells at its end."""
    return cells[: max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0)]


def _rows(lines: list[str], separator: str) -> Iterator[tuple[int, Cells]]:
    """The rows that are not empty, each with its line."""
    quoting: Any = csv.QUOTE_MINIMAL
    try:
        for _ in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            pass
    except csv.Error as error:
        if separator == "\t":  # such files often use quotation marks as plain characters
            quoting = csv.QUOTE_NONE
        elif "end of data" in str(error):
            raise ReadError("a quotation mark opens a cell, and none closes it") from error
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting)
    return ((reader.line_num, cells) for cells in map(trimmed, reader) if cells)


def _fit(lines: list[str], separator: str) -> tuple[bool, float]:
    """Whether it sets a text column apart, and how evenly it splits the rows."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = list(islice(filter(trimmed, reader), LEADING_ROWS))
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (1, 0)
    names = {cell.strip().lower() for cells in rows[:10] for cell in cells}
    return bool(names & set(TEXT_FIELDS)), (count + 1 - 1 / width) * (width > 1)


def _record(names: list[str], cells: Cells, separator: str) -> dict[str, Any]:
    """Numbers in the metadata become numbers, so that filters can compare them."""
    record: dict[str, Any] = {name: "" for name in names if name.lower() in TEXT_FIELDS}
    has_text, lines = bool(record), []
    for name, cell in zip(names, map(str.strip, cells), strict=False):
        if cell and name.lower() in (*TEXT_FIELDS, *ID_FIELDS, "title"):
            record[name] = cell
        elif cell:
            if separator == ";" and _DECIMAL_COMMA.fullmatch(cell):
                cell = cell.replace(",", ".")
            record[name] = json.loads(cell) if _NUMBER.fullmatch(cell) else cell
            lines.append(f"{name}: {cell}")
    return record if has_text else record | {"text": "\n".join(lines)}
