"""Users' names, as identifiers that C and GDScript take."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import count


def plain(name: str) -> str:
    """ASCII letters, digits and single underscores, with a letter or a digit at each end."""
    letters = "".join(map(_in_ascii, unicodedata.normalize("NFKD", name)))
    return re.sub(r"[^A-Za-z0-9]+", "_", letters).strip("_")[:60].rstrip("_") or "unnamed"


def _in_ascii(character: str) -> str:
    if character.isascii():
        return character
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, "")):
        return greek[2].lower() if greek[1] == "SMALL" else greek[2].title()
    return "" if unicodedata.combining(character) else f"u{ord(character):04x}"


def distinct(names: Iterable[str], spell: Callable[[str], str] = plain) -> dict[str, str]:
    """An identifier for each name. Those that can keep their spelling do."""
    wishes = {name: spell(name) for name in names}
    given = {name: name for name, wish in wishes.items() if name == wish}
    taken = set(given)
    for name, wish in wishes.items():
        if name not in given:
            candidates = (wish if number == 1 else f"{wish.rstrip('_')}_{number}" for number in count(1))
            given[name] = next(candidate for candidate in candidates if candidate not in taken)
            taken.add(given[name])
    return {name: given[name] for name in wishes}
