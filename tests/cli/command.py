"""Running `glisk` as a user does."""

import os
import subprocess
import sys
import textwrap

GLISK = [sys.executable, "-m", "glisk"]


def without_display(**variables):
    # Elsewhere even a headless run has a hidden window, which under Wine needs the X display.
    dropped = ("GLISK_HEADLESS", "FORCE_COLOR", *(("DISPLAY", "WAYLAND_DISPLAY") if sys.platform == "linux" else ()))
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    return environment | ({} if sys.platform == "linux" else {"GLISK_HEADLESS": "1"}) | variables


def glisk(folder, *arguments, status=0, **variables):
    environment = without_display(**variables)
    done = subprocess.run(
        [*GLISK, *arguments], cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def write(folder, source, name="program.py"):
    (folder / name).write_text(textwrap.dedent(source).lstrip("\n"), "utf-8")
    return name
