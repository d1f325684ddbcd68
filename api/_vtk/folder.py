"""A series on disk: a file for each frame, and a `.pvd` that lists only whole files, whenever the program stops."""

import html
import re
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from glisk._vtk.datasets import Dataset
from glisk.runtime.files import replacing

_HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n<VTKFile type="Collection" version="0.1">\n<Collection>\n'
_TAIL = "</Collection>\n</VTKFile>\n"


class _Frame(NamedTuple):
    time: float
    number: int
    file: str


class Folder:
    def __init__(self, index: Path) -> None:
        self._index = index
        self._thread = ThreadPoolExecutor(1, "glisk-vtk")
        self._pending: Future[None] | None = None
        self._frames: list[_Frame] = []
        # An earlier run's files. They outlast the first frame, which a restart may yet take back.
        self._unlisted: set[str] = set()
        # Of the index, when it held `_frames`.
        self._stamp: tuple[int, int] | None = None

    def add(self, time: float, dataset: Dataset, afresh: bool) -> None:
        """Start writing a frame, in place of any from that time on; or `afresh`, in place of all."""
        self.close()  # a slow disk holds the program back, rather than filling the memory
        if self._stamp != self._present_stamp():
            self._frames, self._unlisted, self._stamp = self._listed(), set(), self._present_stamp()
        self._pending = self._thread.submit(self._write, time, dataset, afresh)

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def close(self) -> None:
        self.wait()
        while self._unlisted and self._stamp == self._present_stamp():
            self._index.with_name(self._unlisted.pop()).unlink(missing_ok=True)

    def _write(self, time: float, dataset: Dataset, afresh: bool) -> None:
        kept = [] if afresh else [frame for frame in self._frames if frame.time < time]
        if len(kept) < len(self._frames):
            self._unlisted = {frame.file for frame in {*self._frames} - {*kept}}
            self._list(kept)
        number = kept[-1].number + 1 if kept else 0
        file = f"{self._index.stem}_{number:06}{dataset.suffix}"
        dataset.write(self._index.with_name(file))
        self._unlisted.discard(file)
        self._list([*kept, _Frame(time, number, file)])

    def _list(self, frames: list[_Frame]) -> None:
        lines = (f'<DataSet timestep="{time!r}" part="0" file="{html.escape(file)}"/>\n' for time, _, file in frames)
        with replacing(self._index) as draft:
            draft.write_text(_HEAD + "".join(lines) + _TAIL, "utf-8")
        self._frames, self._stamp = frames, self._present_stamp()

    def _present_stamp(self) -> tuple[int, int] | None:
        status = self._index.stat() if self._index.exists() else None
        return status and (status.st_mtime_ns, status.st_size)

    def _listed(self) -> list[_Frame]:
        if not self._index.exists():
            return []
        own = re.compile(rf"{re.escape(self._index.stem)}_(\d+)\.vt[ui]")
        try:
            entries = [each.attrib for each in ElementTree.parse(self._index).iter("DataSet")]
            names = [own.fullmatch(entry["file"]) for entry in entries]
            if all(names):
                pairs = zip(entries, filter(None, names), strict=True)
                return [_Frame(float(entry["timestep"]), int(name[1]), name[0]) for entry, name in pairs]
        except (ElementTree.ParseError, KeyError, ValueError):
            pass
        raise FileExistsError(f"{self._index} is not a series that Glisk wrote: move it, or choose another name")
