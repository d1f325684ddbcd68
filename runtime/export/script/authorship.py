"""Tells the program's own code from libraries'."""

from types import CodeType

from glisk.runtime.program.tracing import LIBRARIES


def is_users(code: CodeType, module: str) -> bool:
    is_glisk = module.partition(".")[0] == "glisk" and not module.startswith("glisk.demos.")
    is_own_file = code.co_filename.endswith(".py") and not code.co_filename.startswith(LIBRARIES)
    return not is_glisk and (is_own_file or module == "__main__" or module.startswith("glisk.demos."))
