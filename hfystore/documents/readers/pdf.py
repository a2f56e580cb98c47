"""The text layer of a PDF. A form feed ends each page."""

import threading
from collections.abc import Iterator
from contextlib import closing

import pypdfium2 as pdfium

from hfystore.documents.readers.source import Item, Skip, Source
from hfystore.errors import ReadError

_ONE_AT_A_TIME = threading.Lock()  # PDFium is not safe for threads
# PDFium marks a hyphen that only breaks a line. Ligatures would hide words from a search.
_CLEAN = str.maketrans(
    {"\r": None, "\f": "\n", "\x02": None, "\ufffe": None, "\xad": None}
    | {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"}
)


def read_pdf(source: Source) -> Iterator[Item]:
    with _ONE_AT_A_TIME:
        try:
            document = pdfium.PdfDocument(source.data)
        except pdfium.PdfiumError as error:
            if error.err_code == pdfium.raw.FPDF_ERR_PASSWORD:
                raise ReadError("the PDF needs a password") from error
            raise ReadError("the PDF is cut off or damaged") from error
        with closing(document):
            pages = list(map(_text, document))
    if not any(pages):
        raise ReadError("the PDF has no text, only images perhaps: run OCR on it first")
    yield from source.whole("".join(f"{page or ''}\n\f" for page in pages))
    yield from [Skip(source.label, "a page of images without text: run OCR")] * pages.count(None)


def _text(page: pdfium.PdfPage) -> str | None:
    """None for a scan."""
    with closing(page), closing(page.get_textpage()) as layer:
        text = layer.get_text_range().translate(_CLEAN).strip()
        return None if not text and any(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE])) else text
