"""The errors that a user can cause. Each message is one line that names the cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

# Beside its code, such a reply can repeat the access key and the session token.
_S3_REPLY = re.compile(r"(?:<\?xml.*?)?<Error>.*?<Code>(\w+)</Code>.*", re.DOTALL)


class HfyError(Exception):
    """Base of every error that a user can cause."""


class InputError(HfyError, ValueError):
    """An argument, a document or a filter is not valid."""


class WindowError(InputError):
    """A prompt does not fit in the model's window."""


class ReadError(HfyError):
    """A file cannot be turned into documents."""


class ModelError(HfyError):
    """A model cannot be loaded or split, or is not the one that wrote the bank."""


class StoreError(HfyError):
    """A bank is missing, is already there, is closed, or cannot be read or written."""


class MissingExtra(HfyError, ImportError):
    """An optional part is used without the packages that it needs."""


class Damaged(StoreError):
    """A file of a bank is gone, or is not what was written."""


class Reencoded(StoreError):
    """The bank moved to other data while a call was using the old."""


@contextmanager
def interruptible() -> Iterator[None]:
    """Lance reports a Ctrl-C that comes during a call as an error of its own."""
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        if not isinstance(error, HfyError) and "error: KeyboardInterrupt" in str(error):
            raise KeyboardInterrupt from None
        raise


@contextmanager
def writing_to(place: object) -> Iterator[None]:
    """Report a failure of the disk or the network as ours."""
    try:
        with interruptible():
            yield
    except HfyError:
        raise
    except (OSError, RuntimeError) as error:
        raise StoreError(f"cannot write to {place}: {first_line(error)}") from _cause(error)


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the imports of an optional part."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = f'pip install ".[{extra}]"'
        raise MissingExtra(
            f"{error.name} is missing: run {command} in hfystore's folder"
        ) from error


def check_count(name: str, value: int, low: int, high: int | None = None) -> int:
    """Return `value` if it is a whole number within the bounds."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < low or (high is not None and value > high):
        bounds = f"of {low} or more" if high is None else f"from {low} to {high:,}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}")
    return int(value)


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit in one of ours."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    text = _S3_REPLY.sub(r"\1", text)
    return next(iter(text.strip().splitlines()), type(error).__name__)


def _cause(error: BaseException) -> BaseException | None:
    return None if _S3_REPLY.search(str(error)) else error
