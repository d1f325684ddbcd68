"""The hosts' templates, each in a folder of its own."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2

from glisk import templates


def folder_of(host: str) -> Path:
    return Path(templates.__file__).parent / "hosts" / host


def renderer(folder: Path, context: dict[str, Any], **filters: Callable[..., Any]) -> Callable[[str], str]:
    """A function that fills in the template `NAME.jinja`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(filters)
    return lambda name: environment.get_template(f"{name}.jinja").render(context)
