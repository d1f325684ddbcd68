"""Small writes that come one after another, and go to the device together."""

from glisk.runtime.devices.opengl.commands import Command
from glisk.runtime.devices.opengl.objects import GLBuffer
from glisk.runtime.devices.opengl.staging import Staging

LONGEST_WRITE = 256
_MOST_WORDS, _MOST_BUFFERS = 4096, 64


class Words(dict[GLBuffer, dict[int, bytes]]):
    """For each buffer, the latest word for each offset. It is the function of a transfer."""

    def __call__(self, staging: Staging) -> None:
        for buffer, words in self.copy().items():
            buffer.outdate()
            if offsets := sorted(words):
                staging.scatter(buffer.glo, offsets, b"".join(map(words.__getitem__, offsets)))


def numbered(offset: int, data: bytes) -> list[tuple[int, bytes]]:
    return [(offset + at, data[at : at + 4]) for at in range(0, len(data), 4)]


def add_to_last(waiting: list[Command], buffer: GLBuffer, offset: int, data: bytes) -> bool:
    """Whether the last command has taken these words, and has not been issued meanwhile by a thread or a signal."""
    try:
        command = waiting[-1]
        if type(batch := command[1]) is not Words:
            return False
        words = batch.get(buffer) or batch.setdefault(buffer, {})
        if len(words) >= _MOST_WORDS or len(batch) > _MOST_BUFFERS:
            return False
        if len(data) == 4:
            words[offset] = data
        else:
            words.update(numbered(offset, data))
        return waiting[-1] is command
    except IndexError:
        return False
