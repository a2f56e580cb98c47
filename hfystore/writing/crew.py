"""Who reads and encodes for an ingest: this process, or workers on Ray."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from hfystore.documents.readers.source import Item
from hfystore.edition import Edition
from hfystore.errors import InputError, check_count, needing
from hfystore.writing.reading import Job, read_job
from hfystore.writing.writer import OnProgress, Writer


class Crew(Writer):
    """A writer that also reads."""

    def __init__(self, edition: Edition, on_progress: OnProgress) -> None:
        super().__init__(edition, on_progress)
        self.refused: dict[str, str] = {}  # ids that `put` took but that were not stored, and why

    def read(self, jobs: Sequence[Job]) -> Iterator[Iterator[Item]]:
        return map(read_job, jobs)


@contextmanager
def crew_for(
    ray: str | None, workers: int | None, on_progress: OnProgress
) -> Iterator[Callable[[Edition], Crew]]:
    if ray is None:
        if workers is not None:
            raise InputError("workers are Ray's: give ray too")
        yield lambda edition: Crew(edition, on_progress)
        return
    count = None if workers is None else check_count("workers", workers, 1)
    with needing("ray"):
        from hfystore.writing.cluster import connected
        from hfystore.writing.ray_crew import RayCrew

    with connected(ray):
        yield lambda edition: RayCrew(edition, on_progress, count)
