"""Each page's Python examples run, in order, as one script; and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def script_of(page):
    """The examples, each on the lines it has in the page, so that a failure names the right one."""
    text, script = page.read_text(encoding="utf-8"), ""
    for example in EXAMPLE.finditer(text):
        script += "\n" * (text.count("\n", 0, example.start(1)) - script.count("\n")) + example[1]
    return script


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    script = tmp_path / f"{page.stem}_examples.py"
    script.write_text(script_of(page), encoding="utf-8")
    environment = dict(os.environ, GLISK_HEADLESS="1")
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
