"""What the adapters share."""

import os
from typing import Any

from hfystore.bank import Bank
from hfystore.collection import Collection
from hfystore.records import Hit

BankOrPath = Collection | str | os.PathLike


def opened(bank: BankOrPath) -> Collection:
    return bank if isinstance(bank, Collection) else Bank.open(bank)


def place_and_metadata(hit: Hit) -> dict[str, Any]:
    """Where a passage is, under the user's own metadata."""
    names = ("source", "title", "page", "heading", "start", "end")
    place = {name: getattr(hit, name) for name in names if getattr(hit, name) is not None}
    return place | hit.metadata


def all_of(*filters: Any) -> Any:
    """Filters from several places can only narrow each other."""
    return {"$and": kept} if (kept := [one for one in filters if one]) else None
