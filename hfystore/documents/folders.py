"""Which files of a folder are read."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from hfystore.documents import secrets
from hfystore.documents.readers import is_read
from hfystore.errors import InputError, ReadError
from hfystore.records import Failure, File
from hfystore.settings import MANIFEST
from hfystore.store.sources import Options, Source
from hfystore.values import check_id, check_list, check_text

Given = str | os.PathLike[str] | File
Paths = Given | Iterable[Given]
_Rules = list[tuple[Path, GitIgnoreSpec]]


class Root(NamedTuple):
    """A folder or file that was named."""

    path: str  # resolved
    named: str  # only made absolute


@dataclass
class Listing:
    files: list[Path] = field(default_factory=list)
    skipped: list[Failure] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)


def check_paths(paths: Paths) -> list[Root | File]:
    is_many = isinstance(paths, Iterable) and not isinstance(paths, str)
    listed = paths if is_many else [paths]
    return [_checked(one) if isinstance(one, File) else root_at(one) for one in listed]  # type: ignore[union-attr]


def check_globs(what: str, globs: object) -> list[str] | None:
    if globs is None:
        return None
    listed = [globs] if isinstance(globs, str) else check_list(what, globs)
    for glob in listed:
        if not _is_pattern(check_text(f"a glob of {what}", glob)):
            raise InputError(f"{what} has a glob that cannot be read: {glob!r}")
    return list(filter(None, listed))


def list_folder(
    folder: Path, options: Options, sources: Mapping[str, Source] | None = None
) -> Listing:
    """The readable files below a folder, without banks, links, .git and what the options omit."""
    listing, globs = Listing(), (options.include or (), options.exclude or ())
    include, exclude = (GitIgnoreSpec.from_lines(map(str.lower, one)) for one in globs)
    walk = _Walk(folder, bool(options.hidden), include, exclude, sources or {}, listing)
    listing.files = list(walk.files(folder, None if options.ignored else _rules_above(folder)))
    return listing


def _checked(file: File) -> File:
    if not isinstance(file.data, bytes):
        raise InputError(f"a File holds bytes, not {type(file.data).__name__}")
    if file.name is not None:
        check_id(file.name)
    return file


def root_at(given: object) -> Root:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"a path must be a string, not {type(given).__name__}")
    try:
        os.stat(given)  # noqa: PTH116  Path("") would mean this folder
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise ReadError(f"cannot read {os.fspath(given)!r}: {reason.lower()}") from error
    return Root(str(Path(given).resolve()), str(Path(given).absolute()))


@dataclass(frozen=True)
class _Walk:
    root: Path
    hidden: bool
    include: GitIgnoreSpec  # these two ignore letter case
    exclude: GitIgnoreSpec
    sources: Mapping[str, Source]  # one inside the folder is listed under its own options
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
            elif entry.is_dir() and (inner := self.sources.get(str(entry))):
                own = list_folder(entry, inner.options, self.sources)
                self.listing.skipped += own.skipped
                self.listing.failed += own.failed
                yield from own.files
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
        below, is_folder = entry.relative_to(self.root), entry.is_dir()
        if self.exclude.match_file(spelled := below.as_posix().lower() + "/" * is_folder):
            return "excluded"
        if not is_folder and len(self.include) and not self.include.match_file(spelled):
            return "not included"
        if not is_folder and secrets.is_secret_name(below) and str(entry) not in self.sources:
            return secrets.REASON
        if not is_folder and not (entry.is_file() and is_read(name)):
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
