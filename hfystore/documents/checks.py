"""Turning what a user hands in into a document that can be stored."""

import hashlib
import json
from dataclasses import replace

from hfystore.errors import InputError
from hfystore.records import Document
from hfystore.settings import LONGEST_DOCUMENT
from hfystore.times import parse_time, spell_time
from hfystore.values import check_id, check_metadata, check_text


def checked(item: str | Document) -> Document:
    """A document with valid Unicode, JSON metadata and any time in UTC, or an error."""
    document = Document(item) if isinstance(item, str) else item
    if not isinstance(document, Document):
        raise InputError(f"a document must be a string or a Document, not {type(item).__name__}")
    text = check_text("a document's text", document.text)
    if len(text) > LONGEST_DOCUMENT:
        raise InputError(
            f"a document has {len(text):,} characters; the limit is {LONGEST_DOCUMENT:,}"
        )
    title = None if document.title is None else check_text("a title", document.title) or None
    if not text.strip() and not (title or "").strip():
        raise InputError(
            "a document is empty" if document.id is None else f"{document.id!r} is empty"
        )
    return replace(
        document,
        text=text,
        title=title,
        id=None if document.id is None else check_id(document.id),
        metadata=check_metadata(document.metadata),
        source=None if document.source is None else check_text("a source", document.source),
        updated=None if document.updated is None else spell_time(parse_time(document.updated)),
    )


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def fingerprint(document: Document) -> str:
    """Changes whenever anything of the document does but its id and its time."""
    return digest(document.text, document.title, document.metadata, document.source)
