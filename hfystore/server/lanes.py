"""Each kind of work has its own threads and a bounded queue, so none holds up another."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request

from hfystore.bank import Bank
from hfystore.records import Hit
from hfystore.server.replies import Refusal
from hfystore.values import check_query

T = TypeVar("T")

_LARGE_K = 200  # such a search, or a long or exact one, would keep its whole batch waiting
_LONG_QUERY = 2000  # characters
_BATCH = 64
_LINGER = 0.001  # seconds, at most, for each search of the last batch


class Lane:
    def __init__(self, name: str, at_once: int, most: int, threads: int | None = None) -> None:
        self.name, self.admitted, self._most = name, 0, most
        self._turns = asyncio.Semaphore(at_once)
        self._new_pool = partial(ThreadPoolExecutor, threads or at_once, name)
        self._pool = self._new_pool()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self.admitted >= self._most:
            raise Refusal(429, f"{self._most} {self.name} are waiting already: try again")
        self.admitted += 1
        try:
            async with self._turns:
                yield
        finally:
            self.admitted -= 1
            self._rest_if_idle()

    def step(self, call: Callable[..., T], *arguments: Any, **options: Any) -> "asyncio.Future[T]":
        """For the holder of a turn."""
        loop = asyncio.get_running_loop()
        running = loop.run_in_executor(self._pool, partial(call, *arguments, **options))
        self._rest_if_idle()
        return running

    def _rest_if_idle(self) -> None:
        """Let the threads end once their work is done.

        Each has an OpenMP team. With more of those alive than there are cores, all sleep between
        operations, and the model runs at half its speed.
        """
        if not self.admitted:
            self._pool.shutdown(wait=False)
            self._pool = self._new_pool()

    async def run(self, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
        async with self.turn():
            running = self.step(call, *arguments, **options)
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                await asyncio.wait([running])  # a thread cannot be stopped, so it keeps its turn
                raise


class Lanes:
    def __init__(self, bank: Bank, read_only: bool) -> None:
        self.bank, self.read_only = bank, read_only
        self.searches = Lane("searches", at_once=_BATCH, most=512, threads=1)
        self.answers = Lane("answers", at_once=4, most=32, threads=1)  # they take turns by token
        self.analyses = Lane("slow queries", at_once=1, most=32)
        self.reads = Lane("reads", at_once=2, most=128)
        self._writes = Lane("writes", at_once=1, most=64)
        self.all = self.searches, self.answers, self.analyses, self.reads, self._writes
        self._waiting: list[tuple[str, dict[str, Any], asyncio.Future[list[Hit]]]] = []
        self._draining: asyncio.Task[None] | None = None

    @property
    def writes(self) -> Lane:
        if self.read_only:
            raise Refusal(403, "this server is read-only")
        return self._writes

    async def search(self, query: str, **options: Any) -> list[Hit]:
        """Searches that arrive while a batch runs make up the next one."""
        query = check_query(query)
        if options.get("exact") or options["k"] > _LARGE_K or len(query) > _LONG_QUERY:
            return await self.analyses.run(self.bank.search, query, **options)
        async with self.searches.turn():
            found: asyncio.Future[list[Hit]] = asyncio.Future()
            self._waiting.append((query, options, found))
            self._draining = self._draining or asyncio.create_task(self._drain())
            return await found

    async def _drain(self) -> None:
        try:
            while self._waiting:
                alike, waiting, self._waiting = defaultdict(list), self._waiting, []
                for entry in waiting:
                    alike[json.dumps(entry[1])].append(entry)
                for group in alike.values():
                    queries, (options, *_), futures = zip(*group, strict=True)
                    done = self.searches.step(self.bank.search_many, queries, **options)
                    await asyncio.wait([done])
                    for n, future in enumerate(futures):
                        _hand_over(done, n, future)
                # Under load, let the replies go and the next requests come. Doing that during a
                # batch would take a core from the model's threads, which then wait for each other.
                expected = min(len(waiting) + len(self._waiting), _BATCH) if waiting[1:] else 0
                for _ in waiting:
                    if len(self._waiting) < expected:
                        await asyncio.sleep(_LINGER)
        finally:
            self._draining = None


def _hand_over(done: "asyncio.Future[list[T]]", place: int, future: "asyncio.Future[T]") -> None:
    if (error := done.exception()) and not future.done():
        future.set_exception(error)
    elif not future.done():
        future.set_result(done.result()[place])


async def _lanes_of(request: Request) -> Lanes:
    return request.app.state.lanes


Work = Annotated[Lanes, Depends(_lanes_of)]
