"""Runs Metal shaders and the Metal device without a Mac: see docs/metal.md."""

import os
import shutil
import sys
from pathlib import Path

METADATA = Path(sys.prefix, "pyobjc-metal", "Metal", "_metadata.py")
FETCH = (
    f"{sys.executable} -m pip install --no-deps --only-binary :all: --platform macosx_11_0_universal2 "
    f"--target {METADATA.parents[1]} pyobjc-framework-Metal"
)


def missing():
    """What Metal needs and this machine lacks, or None."""
    if sys.platform == "darwin":
        return None
    if sys.platform != "linux" or not shutil.which("clang"):
        return "the Metal stand-in needs Linux and clang"
    if not METADATA.exists():
        return f"the Metal stand-in needs PyObjC's metadata: {FETCH}"
    return None


def use_metal(monkeypatch):
    """Make the next `init`, here or in a child process, open the Metal device: the real one on a Mac."""
    monkeypatch.setenv("GLISK_DEVICE", "metal")
    if sys.platform != "darwin":
        here = Path(__file__).parent
        for folder in (here.parents[1], here / "modules"):
            monkeypatch.syspath_prepend(folder)
            monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
