"""Running a program in a process of its own, for tests that change which OpenGL contexts exist."""

import os
import subprocess
import sys
import textwrap

DROPPED = ("DISPLAY", "WAYLAND_DISPLAY", "GLISK_HEADLESS", "GLISK_DEVICE", "GLISK_ROBUST")
ON_DISPLAY = ("xvfb-run", "-a")


def run(folder, *parts, prefix=(), **variables):
    """What the program prints. It has no display unless `prefix` makes one."""
    script = folder / "program.py"
    script.write_text("\n".join(map(textwrap.dedent, parts)))
    environment = {name: value for name, value in os.environ.items() if name not in DROPPED} | variables
    command = [*prefix, sys.executable, script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
