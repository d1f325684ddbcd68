"""When commands that wait are issued.

The longer they wait, the more of them can be optimised together, and the later the GPU starts. So the first after a
pause goes at once unless it is brief, and the rest go in batches. A burst whose last batch has been left to the
`Sweeper`, or to the next call, is expected to end there again.
"""

from time import perf_counter

FIRST_BATCH, BATCH = 16, 64
# A command that comes this long after another starts a new burst. None waits once the last batch is this old.
PAUSE_SECONDS, PATIENCE_SECONDS = 100e-6, 1e-3
_MOST_LENGTHS = 4


class Pace:
    def __init__(self) -> None:
        # Commands may wait until this time, and until there are this many.
        self.due, self.room = 0.0, FIRST_BATCH
        # When the last command came.
        self.latest = 0.0
        self._issued = 0
        # How long the bursts have been that were left waiting.
        self._lengths: list[int] = []

    def issuing(self, count: int) -> None:
        """These commands have been waiting."""
        self._issued += count
        if self._lengths:  # those that this burst has gone past would cut it each time
            self._lengths = [length for length in self._lengths if length >= self._issued]
        if perf_counter() > self.latest + PAUSE_SECONDS:
            self._lengths, self._issued = [*self._lengths[1 - _MOST_LENGTHS :], self._issued], 0

    def awaiting(self, now: float) -> None:
        """The program wants the results. If that is at once, the burst's end could have been left until now."""
        if self._issued in self._lengths and now < self.latest + PAUSE_SECONDS:
            self._lengths.remove(self._issued)

    def excuse_pause(self) -> None:
        """The time since the last command has not been the program's."""
        self.latest = perf_counter()

    def start_burst(self) -> None:
        self._issued = 0
        self.resume()

    def end_burst(self) -> None:
        self._issued = 0

    def resume(self) -> None:
        """Control goes back to the program."""
        self.latest = now = perf_counter()
        self.due, issued = now + PATIENCE_SECONDS, self._issued
        room = FIRST_BATCH if issued < FIRST_BATCH else BATCH
        for length in self._lengths:
            if issued < length < issued + room:
                room = length - issued
        self.room = room
