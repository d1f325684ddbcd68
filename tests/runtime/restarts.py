"""A watched program in a process of its own, which is told what to do between its frames, one line at a time."""

import json
import os
import subprocess
import sys
import textwrap
import time

# Lives outside the program's state, as a user at the keyboard does.
CONSOLE = """\
import json
import sys

from glisk.runtime.reload.attempt import Restart


def obey():
    caller = sys._getframe(1)
    while (line := sys.stdin.readline().strip()) != "next":
        if not line:
            sys.exit()
        if line == "restart":
            raise Restart("asked for")
        print(json.dumps(eval(line, caller.f_globals | caller.f_locals)), flush=True)
"""

HEAD = "import glisk as ti\nimport numpy as np\nfrom console import obey\nti.init()\n"


class Program:
    def __init__(self, folder, source, environment):
        self.folder, self.source, self._heard = folder, HEAD + textwrap.dedent(source), 0
        (folder / "console.py").write_text(CONSOLE)
        (folder / "main.py").write_text(self.source)
        command = [sys.executable, "-m", "glisk", "run", "--watch", "main.py"]
        with open(folder / "stderr", "w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.process = subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)

    def tell(self, *lines):
        print(*lines, sep="\n", file=self.process.stdin, flush=True)

    def ask(self, expression):
        self.tell(expression)
        answer = self.process.stdout.readline()
        assert answer, self.said()
        return json.loads(answer)

    def advance(self, turns):
        self.tell(*["next"] * turns)

    def save(self, *pairs):
        for old, new in pairs:
            assert old in self.source
            self.source = self.source.replace(old, new)
        (self.folder / "saving").write_text(self.source)
        os.replace(self.folder / "saving", self.folder / "main.py")

    def restart(self, *pairs):
        self.ask("0")
        self.save(*pairs)
        self.tell("restart")

    def said(self):
        text = (self.folder / "stderr").read_text()
        text, self._heard = text[self._heard :], len(text)
        return text

    def wait_to_hear(self, words):
        text, deadline = "", time.monotonic() + 60
        while words not in (text := text + self.said()):
            assert time.monotonic() < deadline and self.process.poll() is None, text
            time.sleep(0.02)
        return text

    def finish(self):
        self.process.stdin.close()
        assert self.process.wait(60) == 0, self.said()
        return self.process.stdout.read()
