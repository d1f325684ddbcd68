"""Running an edited program again from the top, in the same process, and carrying its state over."""


class Restart(BaseException):
    """Unwinds the program, past any `except Exception` of its own, so that `glisk run --watch` can start it again."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
