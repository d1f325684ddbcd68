"""Where something is in the user's program."""

from typing import NamedTuple


class Position(NamedTuple):
    """A stretch of the user's source. Columns count characters from 0; `text` is the whole line."""

    file: str
    line: int
    column: int = 0
    end_column: int = 0
    text: str = ""
