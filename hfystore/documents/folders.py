"""Which files of a folder are read."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from hfystore.documents.readers import SECRETS, is_read
from hfystore.errors import InputError, ReadError
from hfystore.records import Failure, File
from hfystore.settings import MANIFEST
from hfystore.values import check_id

Given = str | os.PathLike[str] | File
Paths = Given | Iterable[Given]
_Rules = list[tuple[Path, GitIgnoreSpec]]


@dataclass
class Listing:
    roots: list[Path] = field(default_factory=list)
    files: list[Path | File] = field(default_factory=list)  # resolved, each once
    skipped: list[Failure] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)


def list_files(paths: Paths, hidden: bool = False, ignored: bool = False) -> Listing:
    """The files that are named, and the readable ones below the folders that are named.

    Below a folder, banks, links and .git are skipped; so are `hidden` and git-`ignored` names.
    """
    listing, found = Listing(), list[Path | File]()
    is_many = isinstance(paths, Iterable) and not isinstance(paths, str)
    for given in paths if is_many else [paths]:  # type: ignore[union-attr]
        if isinstance(given, File):
            found.append(_checked(given))
            continue
        listing.roots.append(root := _root(given))
        if root.is_dir():
            rules = None if ignored else _rules_above(root)
            found += _Walk(root, hidden, listing).files(root, rules)
        elif root.is_file():
            found.append(root)
        else:
            listing.failed.append(Failure(str(root), "not a regular file"))
    listing.files = list(dict.fromkeys(found))
    return listing


def _checked(file: File) -> File:
    if not isinstance(file.data, bytes):
        raise InputError(f"a File holds bytes, not {type(file.data).__name__}")
    if file.name is not None:
        check_id(file.name)
    return file


def _root(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"a path must be a string, not {type(given).__name__}")
    try:
        os.stat(given)  # noqa: PTH116  Path("") would mean this folder
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise ReadError(f"cannot read {os.fspath(given)!r}: {reason.lower()}") from error
    return Path(given).resolve()


@dataclass(frozen=True)
class _Walk:
    root: Path
    hidden: bool
    listing: Listing

    def files(self, folder: Path, rules: _Rules | None) -> Iterator[Path]:
        try:
            entries = sorted(folder.iterdir())
            if (folder / MANIFEST).exists():
                self.listing.skipped.append(Failure(str(folder), "a bank"))
                return
            rules = None if rules is None else [*rules, *_rules_of(folder)]
            reasons = [self._reason_to_skip(entry, rules or []) for entry in entries]
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            self.listing.failed.append(Failure(str(folder), cause))
            return
        for entry, reason in zip(entries, reasons, strict=True):
            if reason:
                self.listing.skipped.append(Failure(str(entry), reason))
            elif entry.is_dir():
                yield from self.files(entry, rules)
            else:
                yield entry

    def _reason_to_skip(self, entry: Path, rules: _Rules) -> str | None:
        name = entry.name  # Office's ~$ files are hidden on Windows
        if name == ".git" or (name.startswith((".", "~$")) and not self.hidden):
            return "hidden"
        if entry.is_symlink():  # what a link inside the folder leads to is judged under its name
            inside = Path(os.path.realpath(entry)).is_relative_to(self.root)
            return "a link" if inside else "a link that leads outside"
        if _is_ignored(entry, rules):
            return "git-ignored"
        if SECRETS.fullmatch(name):
            return "may hold secrets: name it to ingest it"
        if not entry.is_dir() and not (entry.is_file() and is_read(name)):
            return "not a format that is read"
        return None


def _rules_above(root: Path) -> _Rules:
    """Those of the repository that holds a folder, unless they ignore the very folder named."""
    top = next(
        (folder for folder in (root, *root.parents) if os.path.lexists(folder / ".git")), root
    )
    above = [folder for folder in reversed(root.parents) if folder.is_relative_to(top)]
    rules = _rules_of(top, [_global_excludes(top)]) if os.path.lexists(top / ".git") else []
    rules += [rule for folder in above for rule in _rules_of(folder)]
    return [] if _is_ignored(root, rules) else rules


def _global_excludes(repository: Path) -> str:
    named = ""
    with suppress(OSError):  # git need not be installed
        command = ["git", "-C", str(repository), "config", "--path", "core.excludesFile"]
        named = os.fsdecode(subprocess.run(command, capture_output=True).stdout).strip()
    home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return named or f"{home}/git/ignore"


def _rules_of(folder: Path, names: Iterable[str] = (".git/info/exclude", ".gitignore")) -> _Rules:
    rules = []
    for name in names:
        if os.access(file := folder / name, os.R_OK) and file.is_file():
            lines = file.read_text("utf-8-sig", "replace").splitlines()
            rules.append((folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines))))
    return rules


def _is_pattern(line: str) -> bool:
    """git passes over a line that it cannot read, such as one that ends in a backslash."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _is_ignored(entry: Path, rules: _Rules) -> bool:
    for base, spec in reversed(rules):
        verdict = spec.check_file(entry.relative_to(base).as_posix() + "/" * entry.is_dir()).include
        if verdict is not None:
            return verdict
    return False
