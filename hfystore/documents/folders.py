"""Which files of a folder are read."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from hfystore.documents.readers import READERS
from hfystore.errors import InputError, ReadError
from hfystore.records import Failure
from hfystore.settings import MANIFEST

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
_Rules = list[tuple[Path, GitIgnoreSpec]]


@dataclass
class Listing:
    roots: list[Path] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # resolved, each once
    skipped: list[Failure] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)


def list_files(paths: Paths) -> Listing:
    """The files that are named, and the readable ones below the folders that are named.

    Below a folder, hidden and git-ignored names, banks and links that lead outside are skipped.
    """
    listing = Listing()
    is_many = isinstance(paths, Iterable) and not isinstance(paths, str)
    listing.roots = [_root(given) for given in (paths if is_many else [paths])]  # type: ignore[union-attr]
    found: list[Path] = []
    for root in listing.roots:
        if root.is_dir() or root.is_file():
            found += _walk(root, root, [], listing) if root.is_dir() else [root]
        else:
            listing.failed.append(Failure(str(root), "not a regular file"))
    listing.files = list(dict.fromkeys(found))
    return listing


def _root(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"a path must be a string, not {type(given).__name__}")
    try:
        os.stat(given)  # noqa: PTH116  Path("") would mean this folder
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise ReadError(f"cannot read {os.fspath(given)!r}: {reason.lower()}") from error
    return Path(given).resolve()


def _is_pattern(line: str) -> bool:
    """git passes over a line that it cannot read, such as one that ends in a backslash."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _walk(folder: Path, root: Path, rules: _Rules, listing: Listing) -> Iterator[Path]:
    try:
        entries = sorted(folder.iterdir())
        if (folder / MANIFEST).exists():
            listing.skipped.append(Failure(str(folder), "a bank"))
            return
        if (ignore := folder / ".gitignore").is_file():
            lines = ignore.read_text("utf-8-sig", "replace").splitlines()
            rules = [*rules, (folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines)))]
    except (OSError, ValueError) as error:
        listing.failed.append(Failure(str(folder), getattr(error, "strerror", None) or str(error)))
        return
    for entry in entries:
        if reason := _reason_to_skip(entry, root, rules):
            listing.skipped.append(Failure(str(entry), reason))
        elif entry.is_dir():
            yield from _walk(entry, root, rules, listing)
        else:
            yield entry


def _reason_to_skip(entry: Path, root: Path, rules: _Rules) -> str | None:
    if entry.name.startswith("."):
        return "hidden"
    if entry.is_symlink():  # what a link inside the folder leads to is judged under its own name
        inside = Path(os.path.realpath(entry)).is_relative_to(root)
        return "a link" if inside else "a link that leads outside"
    is_folder = entry.is_dir()
    for base, spec in reversed(rules):
        verdict = spec.check_file(entry.relative_to(base).as_posix() + "/" * is_folder).include
        if verdict:
            return "git-ignored"
        if verdict is False:
            break
    if not is_folder and not (entry.is_file() and entry.suffix.lower() in READERS):
        return "not a format that is read"
    return None
