"""Tells the program's own code from libraries'."""

import sysconfig
from types import CodeType

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def is_users(code: CodeType, module: str) -> bool:
    is_glisk = module.partition(".")[0] == "glisk" and not module.startswith("glisk.demos.")
    is_own_file = code.co_filename.endswith(".py") and not code.co_filename.startswith(_LIBRARIES)
    return not is_glisk and (is_own_file or module == "__main__" or module.startswith("glisk.demos."))
