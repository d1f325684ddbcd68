"""Writing a file wholly or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A new, empty file with the same suffix, which takes the place of `path` if the block ends well."""
    target = Path(os.path.realpath(path))  # a link stays a link
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".unfinished-{secrets.token_hex(6)}{path.suffix}")
    try:
        draft.touch(exist_ok=False)
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) if error.errno else error from None
    finally:
        draft.unlink(missing_ok=True)
