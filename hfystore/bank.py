"""The front door: making and opening a bank, and what concerns all its collections."""

from __future__ import annotations

import builtins
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from hfystore.collection import Collection, Location
from hfystore.edition import Edition, Follower, Recipe
from hfystore.records import (
    TuneReport,
)
from hfystore.store.collections import check_name
from hfystore.store.place import locate
from hfystore.values import check_list
from hfystore.writing import reencoding
from hfystore.writing.export import Read
from hfystore.writing.writer import OnProgress

if TYPE_CHECKING:
    pass


class Bank(Collection):
    """Documents stored as one model's hidden states. Threads and processes can share a bank.

    Its own documents are in none of its collections.
    """

    def __init__(self, edition: Edition) -> None:
        super().__init__(Follower(edition), None)

    @classmethod
    def create(
        cls,
        path: Location,
        model: Location | None = None,
        layer: int | None = None,
        preset: str | None = None,
        device: str | None = None,
        exist_ok: bool = False,
        *,
        embedder: Location | None = None,
        keys_only: bool | None = None,
        trust_remote_code: bool = False,
    ) -> Self:
        """Make a bank. With `exist_ok`, open one that is there, if it has the settings given.

        `embedder` is the sentence encoder's name or folder; "none" makes a one-model bank.
        A `keys_only` bank is a third of the size, and computes the evidence's states when asked.
        """
        recipe = Recipe(_name(model), layer, preset, keys_only, device, trust_remote_code)
        recipe = replace(recipe, embedder=_name(embedder))
        return cls(Edition.create(locate(path), recipe, exist_ok))

    @classmethod
    def open(
        cls,
        path: Location,
        device: str | None = None,
        model: Location | None = None,
        *,
        embedder: Location | None = None,
        trust_remote_code: bool = False,
    ) -> Self:
        """Open a bank. `model` and `embedder` are other places of the same weights."""
        recipe = Recipe(_name(model), device=device, trust_remote_code=trust_remote_code)
        recipe = replace(recipe, embedder=_name(embedder))
        return cls(Edition.open(locate(path), recipe).verified())

    def collection(self, name: str) -> Collection:
        """It is made by its first write, and shares the bank's loaded models."""
        return Collection(self._follower, check_name(name))

    def collections(self) -> builtins.list[str]:
        """The names of those that hold documents."""

        def names(now: Edition) -> builtins.list[str]:
            stores = now.store.with_collections()
            return [one.collection for one in stores if one.collection and not one.is_empty()]

        return self._run(names)

    def copy(self, to: Location) -> Self:
        """Copy the bank while others use it, to a folder or a bucket. Returns the copy."""
        from hfystore.writing.copying import copy_bank

        self._run(lambda now: copy_bank(now.store, locate(to)))
        return type(self)(Edition.open(locate(to), self.edition.recipe, self.edition.loaded))

    def reencode(
        self,
        to: Location | None = None,
        model: Location | None = None,
        layer: int | None = None,
        preset: str | None = None,
        device: str | None = None,
        *,
        embedder: Location | None = None,
        keys_only: bool | None = None,
        on_progress: OnProgress = None,
    ) -> Self:
        """Move this bank to other settings; or copy it `to` a new bank, which is returned."""
        recipe = Recipe(_name(model), layer, preset, keys_only, device, embedder=_name(embedder))
        new = reencoding.reencode(
            self.edition, recipe, None if to is None else locate(to), on_progress
        )
        return self if new is None else type(self)(new)

    def tune(
        self,
        pairs: Iterable[tuple[str, str | Sequence[str]]] | None = None,
        on_progress: OnProgress = None,
    ) -> TuneReport:
        """Learn the similarity from (question, id or ids) pairs, or else from the bank's own text.

        The bank changes only if pairs that were held back rank better.
        """
        from hfystore.learning.tuner import tune

        listed = None if pairs is None else check_list("pairs", pairs)
        return self._run(lambda now: tune(now, listed, on_progress))

    def untune(self, on_progress: OnProgress = None) -> None:
        """Undo `tune`. It runs the model over the text again, so that the keys are as they were."""
        self._run(lambda now: reencoding.untune(now, on_progress))

    def train(self, pairs: Iterable[tuple[str, str]], file: Location, steps: int = 160) -> None:
        """Train an adapter for `ask` on (question, answer) pairs. The bank does not change."""
        from hfystore.learning.joint import train

        listed = check_list("pairs", pairs)
        self._run(lambda now: train(now, listed, file, steps))

    def close(self) -> None:
        self._follower.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _tables(self) -> dict[str | None, Read]:
        return super()._tables() | {
            name: self.collection(name)._read for name in self.collections()
        }


def _name(model: Location | None) -> str | None:
    return None if model is None else os.fspath(model)
