"""A bounded cache of the passages that searches keep coming back to."""

import threading
from collections import OrderedDict

import numpy as np

from hfystore.store.matching import Memory
from hfystore.store.snapshot import Snapshot

# In bytes. A store that fits the first is held whole. Of a larger one, searches seldom repeat
# enough for more than the second to pay.
WHOLE, PART = 512 << 20, 128 << 20
_TERM_BYTES, _ENTRY_BYTES = 32, 2048  # about, for a token and for a passage


class HotMemories:
    """Keyed by uid, which stands for content, so no write makes an entry stale."""

    def __init__(self, width: int) -> None:
        self._width = width  # bytes a key
        self._entries: OrderedDict[int, Memory] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def fetch(self, snapshot: Snapshot, rows: np.ndarray) -> list[Memory]:
        uids = snapshot.uids[rows].tolist()
        with self._lock:
            found = {uid: self._entries[uid] for uid in uids if uid in self._entries}
            for uid in found:
                self._entries.move_to_end(uid)
        if len(found) < len(uids):
            missing = np.unique(rows[[uid not in found for uid in uids]])
            capacity = WHOLE if snapshot.tokens * self._width <= WHOLE else PART
            # Entries of replaced passages must not pile up beside a small store.
            alive = snapshot.tokens * (self._width + _TERM_BYTES) + len(snapshot) * _ENTRY_BYTES
            capacity = min(capacity, 2 * alive)
            cells = snapshot.take(missing, Memory.columns(snapshot.names))
            for uid, row in zip(snapshot.uids[missing].tolist(), cells, strict=True):
                found[uid] = Memory.of(row)
                self._keep(uid, found[uid], capacity)
        return [found[uid] for uid in uids]

    def _keep(self, uid: int, memory: Memory, capacity: int) -> None:
        with self._lock:
            if self._entries.setdefault(uid, memory) is memory:
                self._bytes += memory.nbytes
            while self._bytes > capacity:
                self._bytes -= self._entries.popitem(last=False)[1].nbytes
