"""Knowing a source again at a new path, so that it keeps its options and its documents."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from hfystore.documents.folders import Root
from hfystore.store.sources import Options, Source, Sources, upwards

_SAME_FOLDER = 0.5  # the share of a vanished source's files by which it is known again


class Vanished:
    """The sources that the disk lacks, each with the stamp of each of its files."""

    def __init__(
        self, stamps: dict[str, dict[str, str]], stamp_at: Callable[[Path], str | None]
    ) -> None:
        self._stamps, self._stamp_at = stamps, stamp_at
        self._folders = [path for path, own in stamps.items() if own and path not in own]
        self._files = defaultdict(list)  # by stamp
        for path in (path for path, own in stamps.items() if path in own):
            self._files[stamps[path][path]].append(path)

    def now_at(self, path: str) -> Iterator[str]:
        """Those that may have moved to this path."""
        if not Path(path).is_dir():
            yield from self._files[self._stamp_at(Path(path)) or ""] if self._files else ()
            return
        for old in self._folders:
            there = {
                Path(path + file.removeprefix(old)): s for file, s in self._stamps[old].items()
            }
            same = sum(file.is_file() and self._stamp_at(file) == s for file, s in there.items())
            if same >= _SAME_FOLDER * len(there):
                yield old

    def places_among(self, found: Mapping[str, str]) -> set[str]:
        """Where they would lie, if a file with the stamp of one of theirs is that very file."""
        tails = defaultdict(list)
        for path, own in self._stamps.items():
            for file, stamp in own.items():
                tails[stamp].append(file.removeprefix(path))
        pairs = ((name, tail) for name, stamp in found.items() for tail in tails.get(stamp, ())[:8])
        return {name.removesuffix(tail) for name, tail in pairs if name.endswith(tail)}


def record(sources: Sources, root: Root, asked: Options, earlier: Iterable[str]) -> None:
    """Note a root with its options. It replaces the first `earlier` source that it may."""
    source = sources.given.get(root.path, Source(root.named))
    for before in (path for path in earlier if path in sources.given and path != root.path):
        had = sources.given[before]
        if asked.metadata is None or had.options.metadata in (None, asked.metadata):
            _move(sources, before, root.path)
            moved = sources.given[root.path]
            source = replace(moved, options=source.options.over(moved.options))
            break
        sources.given[before] = replace(had, named=before)  # it is another owner's, and stays
    named = source.named if root.named == root.path else root.named
    sources.given[root.path] = Source(named, asked.over(source.options), source.former)


def _move(sources: Sources, before: str, after: str) -> None:
    """With the sources that were named inside it."""
    inside = (
        [path for path in sources.given if before in upwards(path)]
        if Path(after).is_dir()
        else [before]
    )
    for path in inside:
        moved, now = sources.given.pop(path), after + path.removeprefix(before)
        former = [one for one in (*moved.former, path) if one != now]
        sources.given[now] = Source(now, moved.options, former)
