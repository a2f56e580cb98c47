"""Word, PowerPoint and Excel files as Markdown. A form feed ends each slide and sheet."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from hfystore.documents.headings import headline
from hfystore.documents.readers.html import read_html
from hfystore.documents.readers.source import Item, Source
from hfystore.documents.readers.tables import (
    LEADING_ROWS,
    column_names,
    find_header,
    spell_row,
    trimmed,
)
from hfystore.errors import ReadError

LARGEST_UNPACKED = 2 << 30
LARGEST_PART = 128 << 20  # of XML that is parsed whole; a sheet is read row by row


def read_word(source: Source) -> Iterator[Item]:
    import mammoth

    page = mammoth.convert_to_html(
        _archive(source),
        style_map="p.Title => h1:fresh\np[style-name='Title'] => h1:fresh",
        convert_image=lambda _image: [],
    )
    text = read_html(page.value)[0]
    return _unless_scanned(source, text, headline(text))


def read_slides(source: Source) -> Iterator[Item]:
    from pptx import Presentation

    pages = []
    for slide in Presentation(_archive(source)).slides:
        title = slide.shapes.title
        name = " ".join(title.text.split()) if title is not None and title.has_text_frame else ""
        blocks = list(_shapes(shape for shape in slide.shapes if shape != title))
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) is not None:
            blocks.append(notes.text)
        blocks = [name and f"# {name}", *(_no_headings(b.replace("\v", "\n")) for b in blocks)]
        pages.append("\n\n".join(filter(str.strip, blocks)))
    return _unless_scanned(source, _paged(pages))


def read_sheets(source: Source) -> Iterator[Item]:
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of lost formatting
        book = load_workbook(_archive(source), read_only=True, data_only=True)
        with closing(book):
            return source.whole(_paged(map(_sheet, book.worksheets)))


def _unless_scanned(source: Source, text: str, title: str | None = None) -> Iterator[Item]:
    if not text.strip() and any(
        "/media/" in name for name in zipfile.ZipFile(_archive(source)).namelist()
    ):
        raise ReadError("it has no text, only images: run OCR on it first")
    return source.whole(text, title)


def _archive(source: Source) -> io.BytesIO:
    if source.data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ReadError("it needs a password, or has an old format under a new name")
    parts = zipfile.ZipFile(file := io.BytesIO(source.data)).infolist()
    # zipfile stops at the size that a part declares, so the declared sizes can be trusted.
    if sum(part.file_size for part in parts) > LARGEST_UNPACKED:
        raise ReadError(f"unpacked, it is larger than the limit of {LARGEST_UNPACKED >> 30} GiB")
    for part in parts:
        is_xml = (
            part.filename.endswith((".xml", ".rels")) and "worksheets/sheet" not in part.filename
        )
        if is_xml and part.file_size > LARGEST_PART:
            limit = f"the limit of {LARGEST_PART >> 20} MiB"
            raise ReadError(f"unpacked, its {part.filename} is larger than {limit}")
    return file


def _no_headings(text: str) -> str:
    return re.sub(r"(?m)^ {0,3}(?=#{1,6}\s|[-=]+$)", r"\\", text)


def _paged(pages: Iterable[str]) -> str:
    return "".join(f"{page}\n\f" for page in pages)


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _shapes(shape.shapes)
        elif getattr(shape, "has_table", False):
            rows = ((" ".join(cell.text.split()) for cell in row.cells) for row in shape.table.rows)
            yield "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
        elif shape.has_text_frame:
            yield shape.text


def _sheet(sheet: Any) -> str:
    """Each row is a paragraph of `column: value` lines, so it makes sense on its own."""
    if sheet.sheet_state != "visible":
        return ""
    sheet.reset_dimensions()  # some programs record wrong ones
    cells = (trimmed(list(map(_spelled, row))) for row in sheet.iter_rows(values_only=True))
    if not (rows := list(filter(None, cells))):
        return ""
    margin = min(next(n for n, cell in enumerate(row) if cell) for row in rows)
    rows = [row[margin:] for row in rows]
    first, width = find_header(rows[:LEADING_ROWS]), max(map(len, rows))
    if width == 1 or first == len(rows) - 1:  # not a table
        first = len(rows)
    blocks = [" ".join(filter(None, row)) for row in rows[:first]]
    names = column_names([*rows[first], *[""] * width][:width]) if first < len(rows) else []
    blocks += [spell_row(names, row) for row in rows[first + 1 :]]
    return "\n\n".join([f"# {sheet.title}", *map(_no_headings, blocks)])


def _spelled(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, float):
        value = f"{value:.15g}"  # as Excel shows it
    return "" if value is None else str(value).strip()
