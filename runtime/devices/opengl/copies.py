"""What the host has of buffers' bytes since a kernel last ran, so that a read need not wait for the device."""

from collections.abc import Callable, Sequence
from weakref import ref

import numpy as np

from glisk.runtime.devices.base import Buffer, Download

# Reading a page takes no longer than reading a number, so a loop over elements waits once for each page.
PAGE_BYTES, _MOST_PAGES = 1 << 14, 256
# What may be fetched in advance. Each costs a fifth of a wait, and is sometimes not wanted.
_LARGEST_FOLLOWER, _MOST_FOLLOWERS, _MOST_LEADERS = 1 << 17, 6, 64

# A buffer, an offset and a size.
Range = tuple[ref[Buffer], int, int]
# For a first read after memory has changed, the reads that came after it last time.
Habits = dict[Range, list[Range]]


class Copies:
    def __init__(self, habits: Habits, fetch: Callable[[Sequence[Download]], None]) -> None:
        self._habits, self._fetch = habits, fetch
        # By buffer and page number.
        self.pages: dict[tuple[ref[Buffer], int], bytearray] = {}
        self._followers: list[Range] | None = None
        self._foreseen: dict[Range, bytearray] = {}
        # A signal handler may write while the host waits, and then what it has waited for cannot be kept.
        self._writes = 0

    def read_all(self, downloads: Sequence[Download]) -> None:
        buffer, offset, out = downloads[0]
        key = ref(buffer), offset, out.nbytes
        if self._followers is None:
            return self._lead(key, downloads)
        if len(self._followers) < _MOST_FOLLOWERS and 0 < out.nbytes <= _LARGEST_FOLLOWER:
            self._followers.append(key)
        if known := self._foreseen.get(key):
            out.data.cast("B")[:], downloads = known, downloads[1:]
        if downloads:
            self._fetch(downloads)

    def _lead(self, key: Range, downloads: Sequence[Download]) -> None:
        if len(self._habits) > _MOST_LEADERS:
            self._habits.clear()
        expected, writes = self._habits.get(key), self._writes
        self._followers = self._habits[key] = []
        if not expected:
            return self._fetch(downloads)
        coming = {each: bytearray(each[2]) for each in expected}
        wanted = ((owner(), offset, np.frombuffer(data, np.uint8)) for (owner, offset, _), data in coming.items())
        self._fetch([*downloads, *((buffer, offset, out) for buffer, offset, out in wanted if buffer)])
        if self._writes == writes:
            self._foreseen = coming

    def fetch_page(self, buffer: Buffer, number: int) -> bytearray:
        page, writes = bytearray(min(PAGE_BYTES, buffer.size - number * PAGE_BYTES)), self._writes
        self.read_all([(buffer, number * PAGE_BYTES, np.frombuffer(page, np.uint8))])
        if len(self.pages) == _MOST_PAGES:
            self.pages.clear()
        key = ref(buffer), number
        if self._writes == writes:
            self.pages[key] = page
        return page

    def follow_write(self, buffer: Buffer, offset: int, data: bytes) -> None:
        self._writes += 1
        if self._followers is not None:
            self._foreseen, self._followers = {}, None
        number, start = divmod(offset, PAGE_BYTES)
        if start + len(data) > PAGE_BYTES:
            self.pages.clear()
        elif self.pages and (page := self.pages.get((ref(buffer), number))) is not None:
            page[start : start + len(data)] = data
