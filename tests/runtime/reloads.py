"""A watched program in a process of its own, which goes round its main loop once for each line that it is sent."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager

# Each trip answers one question, or lets the loop come round.
CONSOLE = """\
import json
import sys


def answer():
    caller, line = sys._getframe(1), sys.stdin.readline()
    if not line:
        sys.exit()
    print(json.dumps(eval(line, caller.f_globals | caller.f_locals)), flush=True)
"""
HEAD = "import glisk as ti\nimport numpy as np\nfrom console import answer\nti.init()\n"


class Program:
    def __init__(self, folder, files):
        self.folder, self.files, self._heard = folder, files, 0
        for name, text in (files | {"console.py": CONSOLE}).items():
            (folder / name).write_text(text)
        command = [sys.executable, "-m", "glisk", "run", "--watch", "--headless", "main.py"]
        with open(folder / "stderr", "w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.process = subprocess.Popen(command, cwd=folder, text=True, **pipes)
        self.ask("0")

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.said()
        return json.loads(answer)

    def said(self):
        text = (self.folder / "stderr").read_text()
        text, self._heard = text[self._heard :], len(text)
        return text

    def save(self, *pairs, file="main.py"):
        for old, new in pairs:
            assert old in self.files[file], old
            self.files[file] = self.files[file].replace(old, new)
        (self.folder / "saving").write_text(self.files[file])
        os.replace(self.folder / "saving", self.folder / file)

    def hear(self, *words, nudge=True):
        """What it says up to one of the words. It is kept going round meanwhile, unless it is paused."""
        text, deadline = "", time.monotonic() + 60
        while not any(word in (text := text + self.said()) for word in words):
            assert time.monotonic() < deadline and self.process.poll() is None, text
            time.sleep(0.03)
            if nudge and not any(word in (text := text + self.said()) for word in words):
                self.ask("0")
        return text

    def edit(self, *pairs, file="main.py", expect="reloaded in"):
        self.save(*pairs, file=file)
        said = self.hear("reloaded", "restarted")
        assert expect in said, said
        return said

    def line_of(self, text):
        return next(k for k, line in enumerate(self.files["main.py"].splitlines(), 1) if text in line)


@contextmanager
def starter(tmp_path):
    """Gives a function that starts a program from its main script and other modules; ends them all afterwards."""
    started = []

    def start(source, **others):
        files = {f"{name}.py": textwrap.dedent(text) for name, text in others.items()}
        started.append(Program(tmp_path, files | {"main.py": HEAD + textwrap.dedent(source)}))
        return started[-1]

    yield start
    for program in started:
        with program.process:
            program.process.kill()


def rate(program, expression="total[None]"):
    """How much it grows in a trip. It must not have started again."""
    first, second = program.ask(expression), program.ask(expression)
    assert first > second - first
    return second - first
