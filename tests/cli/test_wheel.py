"""The built wheel is complete, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
FOLDERS = {"api": "glisk"} | {name: f"glisk/{name}" for name in ("demos", "runtime", "templates", "transpiler")}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    # By default, `build` makes the wheel from the source distribution, so this covers both.
    done = subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (path,) = source.glob("dist/*.whl")
    return path


def test_the_wheel_holds_every_source_and_template_and_nothing_else(wheel):
    source = wheel.parents[1]
    expected = {
        f"{package}/{path.relative_to(source / folder).as_posix()}"
        for folder, package in FOLDERS.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def test_the_installed_command_runs_the_demo(wheel, tmp_path):
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, wheel], check=True)
    search = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    options = dict(cwd=tmp_path, env=os.environ | {"PYTHONPATH": search}, capture_output=True, text=True, timeout=300)
    where = subprocess.run([sys.executable, "-c", "import glisk.templates as t; print(t.__file__)"], **options)
    assert Path(where.stdout.strip()).is_relative_to(site)

    arguments = ["demo", "sph", "--particles", "500", "--frames", "2", "--headless", "--record", "last.png"]
    done = subprocess.run([sys.executable, site / "bin/glisk", *arguments], **options)
    assert done.returncode == 0, done.stderr
    assert Image.open(tmp_path / "last.png").convert("RGB").getcolors(1) is None
