"""Running an edited program again from the top, in the same process, and carrying its state over.

Each run is noted at one moment, the first turn of its main loop. What differs from that when the run stops is what the
program did, as against what its source says. That alone is put back, at the same moment of the next run.
"""

from glisk.runtime.frames import Handover


class Restart(Handover):
    """Unwinds the program, past any `except Exception` of its own, so that `glisk run --watch` can start it again."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
