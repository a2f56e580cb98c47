"""CSV and TSV, and finding the header of any table."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import Any

from hfystore.documents.readers.records import ID_FIELDS, TEXT_FIELDS, from_record, spell_out
from hfystore.documents.readers.source import BadRecord, Item, Skip, Source
from hfystore.errors import ReadError

Cells = Sequence[str]

LEADING_ROWS = 100  # the separator and the header are judged on these
_SEPARATORS = ",;\t|"
# Codes such as 007, 1e5 and card numbers are not numbers.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+][0-9]{1,2})?")
_GROUPED = {
    ",": re.compile(r"-?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?"),
    ";": re.compile(r"-?(?:[0-9]{1,3}(?:\.[0-9]{3})+|[0-9]+),[0-9]+"),
}
_EITHER_WAY = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")  # thousands or decimals
_YEAR = re.compile(r"(?:19|20)[0-9]{2}")


def read_csv(source: Source) -> Iterator[Item]:
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    lines = source.lines().readlines()
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\n', lines[0], re.IGNORECASE)):
        separator, lines[0] = declared[1], "\n"
    else:
        order = _SEPARATORS if source.read_as.lower().endswith(".csv") else "\t" + _SEPARATORS
        separator = max(order, key=lambda candidate: _fit(lines, candidate))
    rows = _rows(lines, separator)
    if not (leading := list(islice(rows, LEADING_ROWS))):
        return
    first = _header_in(lines, leading, separator)
    header = leading[first][1]
    body: Iterator[tuple[int, Cells]] = chain(leading[first + 1 :], rows)
    if not first and len(header) > 1 and _is_data(header[:1]):  # there is no header
        header, body = [""] * len(header), chain(leading[:1], body)
    yield from [Skip(source.label, "a row above the header")] * first
    if len(header) == 1:  # nothing to separate, so a comma needs no quotes
        whole = csv.reader(lines, delimiter=separator)
        body = ((whole.line_num, [separator.join(cells)]) for cells in whole if trimmed(cells))
        body = islice(body, first + 1, None)
    width = len(header) if len(header) == 1 else _usual_width([c for _, c in leading[first:]])
    # Cells past the header are an unnamed column, unless they may be pieces of a text.
    is_exact = _names_text(header) or any(f"{separator} " in line for line in lines[:LEADING_ROWS])
    names = column_names([*header, *[""] * (0 if is_exact else width - len(header))])
    for line, cells in body:
        if len(cells) > len(names):
            reason = f"line {line} has {len(cells)} cells, and the header {len(names)}"
            yield BadRecord(source.label, f"{reason}: put quotes around a cell with {separator!r}")
        elif [cell.strip() for cell in cells] != [cell.strip() for cell in header]:
            yield from_record(_record(names, cells, separator), source, f"line {line}")


def _header_in(lines: list[str], rows: list[tuple[int, Cells]], separator: str) -> int:
    top = lines[rows[0][0] - 1]
    first = find_header([cells for _, cells in rows], least=1 + (separator in top))
    line, cells = rows[first]
    # A row may be wide only because of commas in its sentences.
    is_sentence = (
        f"{separator} " in lines[line - 1] and len(rows[0][1]) > 1 and not _names_text(cells)
    )
    return 0 if is_sentence or _is_prose(lines, separator) else first


def _names_text(cells: Cells) -> bool:
    return any(cell.strip().lower() in TEXT_FIELDS for cell in cells)


def find_header(rows: Sequence[Cells], least: int = 2) -> int:
    """The first row that spans the table. Those above it are titles or notes."""
    usual = max(least, _usual_width(rows))
    for n, cells in enumerate(rows):
        filled = [cell.strip().lower() for cell in cells if cell.strip()]
        if _names_text(cells):
            return n
        if len(cells) >= usual or (len(filled) > 2 and 2 * len(filled) > usual):
            return n - 1 if _is_data(filled) and n and len(rows[n - 1]) > 1 else n
    return 0


def _is_data(cells: Cells) -> bool:
    return any(_NUMBER.fullmatch(cell) and not _YEAR.fullmatch(cell) for cell in cells)


def _usual_width(rows: Sequence[Cells]) -> int:
    return Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]


def _is_prose(lines: list[str], separator: str) -> bool:
    """One column, in whose sentences the separator is punctuation."""
    head, *rest = islice(filter(str.strip, lines), LEADING_ROWS)
    is_tight = re.search(rf"{re.escape(separator)}\S", "".join(rest))
    is_named = _fit(rest[:9], separator)[0]
    return separator in ",;" and separator not in head and not is_tight and not is_named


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
    # Tab-separated files often use quotation marks as plain characters.
    tabs = [line.count("\t") for line in lines if line.strip()] if separator == "\t" else []
    is_row_a_line = bool(tabs) and len(set(dropwhile(tabs[-1].__gt__, tabs))) == 1 and tabs[-1]
    quoting: Any = csv.QUOTE_MINIMAL
    strict, done = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 0
    while quoting == csv.QUOTE_MINIMAL and done < len(lines):
        try:
            next(strict)
            if is_row_a_line and strict.line_num > done + 1:
                quoting = csv.QUOTE_NONE
        except csv.Error as error:
            if is_row_a_line:
                quoting = csv.QUOTE_NONE
            elif strict.line_num > done + 1 or "end of data" in str(error):
                raise ReadError(f"line {done + 1} opens a quotation that is not closed") from error
        done = strict.line_num
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting)
    return ((reader.line_num, cells) for cells in map(trimmed, reader) if cells)


def _fit(lines: list[str], separator: str) -> tuple[bool, float]:
    """Whether it sets a text column apart, and how evenly it splits the rows."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = list(islice(filter(trimmed, reader), LEADING_ROWS))
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (1, 0)
    plain = (cells for cells in rows[:10] if not set("".join(cells)) & set(_SEPARATORS))
    return any(map(_names_text, plain)), (count + 1 - 1 / width) * (width > 1)


def _record(names: list[str], cells: Cells, separator: str) -> dict[str, Any]:
    """Numbers in the metadata become numbers, so that filters can compare them."""
    record: dict[str, Any] = {name: "" for name in names if name.lower() in TEXT_FIELDS}
    has_text, cells = bool(record), list(map(str.strip, cells))
    for name, cell in zip(names, cells, strict=False):
        if cell:
            is_text = (
                name.lower() in (*TEXT_FIELDS, *ID_FIELDS, "title") or "version" in name.lower()
            )
            record[name] = cell if is_text else _number_or_text(cell, separator)
    return record if has_text else record | {"text": spell_row(names, cells)}


def spell_row(names: Cells, cells: Cells) -> str:
    return spell_out({name: cell or None for name, cell in zip(names, cells, strict=False)})


def _number_or_text(cell: str, separator: str) -> Any:
    """Spreadsheets separate with semicolons where the decimal mark is a comma."""
    plain = cell
    if separator == ";" and _EITHER_WAY.fullmatch(cell):
        return cell
    if separator in _GROUPED and _GROUPED[separator].fullmatch(cell):
        plain = (
            cell.replace(",", "") if separator == "," else cell.replace(".", "").replace(",", ".")
        )
    return json.loads(plain) if _NUMBER.fullmatch(plain) else cell
