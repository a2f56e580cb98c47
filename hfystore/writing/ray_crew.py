"""An ingest on Ray Data.

Workers parse the files. The driver sees their text and decides what is new, as in a local ingest.
Workers then encode and commit it themselves. A commit replaces whole documents, so Ray may repeat
the work of a worker that died.
"""

import logging
import pickle
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray.exceptions import RayError

from hfystore.documents.readers.source import Item
from hfystore.edition import Edition, Recipe
from hfystore.errors import HfyError, InputError
from hfystore.store.catalog import Entry
from hfystore.store.place import locate
from hfystore.store.snapshot import runs
from hfystore.writing.cluster import share_out
from hfystore.writing.crew import Crew
from hfystore.writing.reading import Job, read_job
from hfystore.writing.writer import OnProgress, Writer

_PARCELS_A_WORKER = 16  # so that all end at about the same time
_PARCEL_CHARACTERS = (1 << 14, 1 << 22)
_WAVE_CHARACTERS = 1 << 30  # of text that waits in the object store
_RETRIES = 8  # by default, Ray would for ever repeat a task that kills its worker
_READ_BYTES = 1 << 20  # of files in one task, and of their text in one row

warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # that limit has no other form

Batch = dict[str, Any]


class RayCrew(Crew):
    def __init__(self, edition: Edition, on_progress: OnProgress, workers: int | None) -> None:
        super().__init__(edition, on_progress)
        self._workers, self._gpus = share_out(edition.recipe.device, workers)
        self._parcel: list[tuple[Entry, float]] = []
        self._characters, self._parcels = 0, list[ray.ObjectRef]()
        self._wave_characters, self._wave = 0, set[str | None]()

    def read(self, jobs: Sequence[Job]) -> Iterator[Iterator[Item]]:
        if not jobs:
            return
        numbers = runs(np.arange(len(jobs)), [job.size + 4096 for job in jobs], _READ_BYTES)
        parcels = [_parcel([(n, jobs[n]) for n in some.tolist()]) for some in numbers]
        found = _dataset(parcels, in_order=True).map_batches(
            _read, batch_size=None, max_retries=_RETRIES
        )
        for _, items in groupby(chain.from_iterable(_results(found)), lambda pair: pair[0]):
            yield (item for _, item in items if item is not None)

    def put(self, entry: Entry, size: float = 0.0) -> None:
        document = entry.document
        # Parcels are committed in any order, so one wave holds one version of a document.
        if document.id in self._wave or self._wave_characters > _WAVE_CHARACTERS:
            self.flush()
        self._wave.add(document.id)
        self._parcel.append((entry, size))
        self._characters += len(document.text)
        share = self.progress.total_bytes / (self._workers * _PARCELS_A_WORKER)
        if self._characters >= np.clip(share, *_PARCEL_CHARACTERS):
            self._close_parcel()

    def finish(self) -> None:
        self.flush()
        self._edition.store.update_index()  # also that of a run which was killed before it

    def flush(self) -> None:
        self._close_parcel()
        parcels, self._parcels, self._wave, self._wave_characters = self._parcels, [], set(), 0
        if not parcels:
            return
        recipe = replace(self._edition.recipe, device="cuda" if self._gpus else "cpu")
        count = min(self._workers, len(parcels))
        written = _dataset(parcels, in_order=False).map_batches(
            _Worker,
            batch_size=None,
            fn_constructor_args=(str(self._table.place), recipe, self._edition.store.collection),
            compute=ray.data.ActorPoolStrategy(size=count, max_tasks_in_flight_per_actor=2),
            num_cpus=1,
            num_gpus=self._gpus,
            max_task_retries=_RETRIES,
        )
        for result in _results(written):
            if isinstance(result, HfyError):
                raise result
            self.refused |= result[0]
            self.advance(*result[1:])

    def _close_parcel(self) -> None:
        if self._parcel:
            self._parcels.append(_parcel(self._parcel))
            self._wave_characters += self._characters
            self._parcel, self._characters = [], 0


class _Worker:
    """Holds one model. A user's error goes back as a value, which keeps its type and message."""

    def __init__(self, place: str, recipe: Recipe, collection: str | None) -> None:
        self._place, self._recipe, self._collection = place, recipe, collection
        self._edition: Edition | None = None

    def __call__(self, batch: Batch) -> Batch:
        try:
            return _packed(self._write(_unpacked(batch)))
        except HfyError as error:
            return _packed(error)

    def _write(self, parcel: Iterable[Any]) -> tuple[dict[str, str], float, int]:
        self._edition = self._edition or Edition.open(locate(self._place), self._recipe)
        refused, total = {}, 0.0
        with Writer(self._edition.within(self._collection)) as writer:
            for entry, size in parcel:
                total += size
                try:
                    writer.put(entry, size)
                except InputError as error:
                    refused[entry.document.id] = str(error)
            writer.flush()
        return refused, total, writer.progress.tokens


def _read(batch: Batch) -> Iterator[Batch]:
    """Each job's number with each item of its reading, and with None for one that is empty."""
    items, size = list[tuple[int, Item | None]](), 0
    for number, job in _unpacked(batch):
        items.append((number, None))
        for item in read_job(job):
            items.append((number, item))
            if (size := size + len(getattr(item, "text", ""))) > _READ_BYTES:
                yield _packed(items)
                items, size = [], 0
    yield _packed(items)


def _dataset(parcels: list[Any], in_order: bool) -> ray.data.Dataset:
    """A block for each parcel, so a task for each."""
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    dataset = ray.data.from_arrow_refs(parcels)
    dataset.context.execution_options.preserve_order = in_order
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    return dataset


def _parcel(value: Any) -> ray.ObjectRef:
    with _reporting():
        return ray.put(_packed(value))


def _packed(value: Any) -> pa.Table:
    return pa.table({"pickled": pa.array([pickle.dumps(value)], pa.large_binary())})


def _unpacked(batch: Batch) -> Iterator[Any]:
    return chain.from_iterable(map(pickle.loads, batch["pickled"]))


def _results(dataset: ray.data.Dataset) -> Iterator[Any]:
    with _reporting():
        yield from (pickle.loads(row["pickled"]) for row in dataset.iter_rows())


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise HfyError(
            f"Ray stopped: {cause}; what was committed stays, so run it again"
        ) from error
