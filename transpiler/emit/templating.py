"""Loads the templates. A target's own folder comes before `common`, and each helper function has a file."""

from __future__ import annotations

import math
from functools import cache
from pathlib import Path

import jinja2

from glisk import templates
from glisk.transpiler.emit.namer import comment

_ROOT = Path(templates.__file__).parent


@cache
def environment(language: str) -> jinja2.Environment:
    result = jinja2.Environment(
        loader=jinja2.FileSystemLoader([_ROOT / language, _ROOT / "common"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    result.globals.update(pi=math.pi, inf=math.inf, nan=math.nan)
    result.filters["comment"] = comment
    return result


@cache
def helper_names(language: str) -> frozenset[str]:
    return frozenset(name.removesuffix(".jinja") for name in environment(language).list_templates())
