"""Where a bank's collections lie. Each has a table and an index of its own."""

import re

from hfystore.errors import InputError, StoreError, first_line
from hfystore.store.place import Place
from hfystore.values import check_text

_FOLDER = "collections"
_LONGEST_NAME = 120  # bytes; spelled in hexadecimal, it must fit in a file's name


def check_name(name: object) -> str:
    text = check_text("a collection's name", name)
    if text != name or not text.strip() or len(text.encode()) > _LONGEST_NAME:
        raise InputError(
            f"a collection's name must be 1 to {_LONGEST_NAME} bytes of text, not {text[:80]!r}"
        )
    return text


def folder_of(name: str) -> str:
    """In hexadecimal a name can lead nowhere else, and no file system takes two for one."""
    return f"{_FOLDER}/{check_name(name).encode().hex()}"


def names_in(data: Place) -> list[str]:
    try:
        found = (data / _FOLDER).folders()
    except OSError as error:
        raise StoreError(f"cannot read {data}: {first_line(error)}") from error
    spelled = filter(re.compile("(?:[0-9a-f]{2})+").fullmatch, found)
    return sorted(bytes.fromhex(one).decode(errors="replace") for one in spelled)
