"""What the import contracts in pyproject.toml cannot say."""

import graphlib
import re
import tomllib
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
SOURCES = {
    path: ".".join((package, *path.relative_to(ROOT / folder).parent.parts))
    for package, folder in SETTINGS["package-dir"].items()
    for path in (ROOT / folder).rglob("*.py")
}


def test_every_package_is_listed_for_the_wheel():
    assert set(SOURCES.values()) == set(SETTINGS["packages"])


def test_nothing_in_the_product_is_mocked():
    assert [path for path in SOURCES if re.search(r"\bunittest\b", path.read_text(encoding="utf-8"))] == []


def test_no_module_lies_in_a_circle_even_through_a_packages_own_module(tmp_path, monkeypatch):
    for path, package in SOURCES.items():
        copy = tmp_path.joinpath(*package.replace("glisk", "copied", 1).split("."), path.name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(path.read_bytes().replace(b"glisk", b"copied"))
    monkeypatch.syspath_prepend(tmp_path)
    graph = grimp.build_graph("copied", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(SOURCES)
