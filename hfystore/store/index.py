"""The derived index: FAISS over tokens and postings over terms. It is a cache of the table.

Each indexed passage has a slot, which records its uid. So the index can be laid over any version
of the table: a slot whose uid is gone is dead, and a row without a slot is scanned exactly.
"""

import json
import threading
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from hfystore.store import postings
from hfystore.store.arrow import flatten
from hfystore.store.codecs import Codec
from hfystore.store.folder import replacing
from hfystore.store.postings import Postings
from hfystore.store.snapshot import Snapshot
from hfystore.store.token_index import SAMPLES_PER_LIST, Batch, TokenIndex, lists_for

FILE = "index.zip"
_LAYOUT = 1  # a file of another layout is rebuilt


@dataclass(frozen=True)
class Index:
    uids: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # of each slot
    postings: tuple[Postings, ...] = ()
    tokens: TokenIndex | None = None  # shared with later indexes, which only add slots to it
    trained_on: int = 0  # the tokens that the table held at training
    size: int = 0  # the tokens indexed, dead ones included
    lock: threading.Lock = field(default_factory=threading.Lock)  # guards `tokens`

    def rows(self, snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
        """The row of each slot (-1 if dead), and the rows that have no slot."""
        rows = snapshot.rows_of_uids(self.uids)
        covered = np.zeros(len(snapshot), bool)
        covered[rows[rows >= 0]] = True
        return rows, np.flatnonzero(~covered)

    def extended(self, snapshot: Snapshot, codec: Codec, device: torch.device) -> "Index":
        """This index with all rows of the snapshot in it."""
        assert self.tokens is not None
        _, rows = self.rows(snapshot)
        for batch in _batches(snapshot, rows, len(self.uids), codec, device):
            with self.lock:
                self.tokens.add(*batch)
        return self._covering(snapshot, rows)

    def _covering(self, snapshot: Snapshot, rows: np.ndarray) -> "Index":
        """The rest of the index, for rows that FAISS has been given."""
        return replace(
            self,
            uids=np.concatenate([self.uids, snapshot.uids[rows]]),
            postings=postings.extend(self.postings, snapshot, rows, len(self.uids)),
            size=self.size + int(snapshot.lengths[rows].sum(dtype=np.int64)),
        )


def build(snapshot: Snapshot, codec: Codec, device: torch.device) -> Index:
    lists = lists_for(snapshot.tokens)
    random = np.random.default_rng(0)
    # A few tokens from each of many passages vary more than all tokens of a few.
    share = min(1.0, lists * SAMPLES_PER_LIST / snapshot.tokens)
    rows = np.flatnonzero(random.random(len(snapshot)) < max(8 * share, 4096 / len(snapshot)))
    wanted = share * snapshot.tokens / snapshot.lengths[rows].sum()
    picked = []
    for _, cells in snapshot.batches(rows, ["keys"]):
        codes = flatten(cells["keys"])[0]
        picked.append(codes[random.random(len(codes)) < wanted])
    sample = codec.units(random.permutation(np.concatenate(picked)), device)
    rows = np.arange(len(snapshot))
    tokens = TokenIndex.build(sample, lists, _batches(snapshot, rows, 0, codec, device))
    return Index(tokens=tokens, trained_on=snapshot.tokens)._covering(snapshot, rows)


def _batches(
    snapshot: Snapshot, rows: np.ndarray, slot: int, codec: Codec, device: torch.device
) -> Iterator[Batch]:
    step = 1 << 12 if device.type == "cpu" else 1 << 16  # on a CPU, stay within its cache
    for part, cells in snapshot.batches(rows, ["keys"]):
        slots = np.repeat(np.arange(slot, slot + len(part), dtype=np.int64), snapshot.lengths[part])
        slot += len(part)
        codes = flatten(cells["keys"])[0]
        for at in range(0, len(codes), step):
            yield codec.units(codes[at : at + step], device), slots[at : at + step]


def save(index: Index, folder: Path) -> None:
    assert index.tokens is not None
    about = [_LAYOUT, index.trained_on, index.size, len(index.postings)]
    arrays = {"uids": index.uids} | {
        f"{n}.{name}": array
        for n, segment in enumerate(index.postings)
        for name, array in segment._asdict().items()
    }
    with replacing(folder / FILE) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("about", json.dumps(about))
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
        with archive.open("faiss", "w", force_zip64=True) as entry, index.lock:
            index.tokens.write(entry)


def load(folder: Path, device: torch.device) -> Index | None:
    """The saved index, unless it is missing or damaged."""
    try:
        with zipfile.ZipFile(folder / FILE) as archive:
            layout, trained_on, size, segments = json.loads(archive.read("about"))
            if layout != _LAYOUT or archive.testzip():  # FAISS must not parse damaged bytes
                return None

            def array(name: str) -> np.ndarray:
                return np.lib.format.read_array(archive.open(name), allow_pickle=False)

            found = tuple(
                Postings(*(array(f"{n}.{name}") for name in Postings._fields))
                for n in range(segments)
            )
            uids, tokens = array("uids"), TokenIndex.read(archive.open("faiss"), device)
    except (OSError, ValueError, KeyError, RuntimeError, EOFError, zipfile.BadZipFile):
        return None
    sound = all(segment.is_sound(len(uids)) for segment in found)
    return Index(uids, found, tokens, trained_on, size) if sound else None
