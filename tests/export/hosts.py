"""Checking an export from outside: against the schema, with glslang, and by running it."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from glisk.runtime.devices import open_device
from glisk.runtime.devices.base import Span
from glisk.transpiler.shader import Shader, Uniform
from tests.metal import missing, use_metal

DOCS = Path(__file__).parents[2] / "docs"
SCHEMA = jsonschema.Draft202012Validator(json.loads((DOCS / "manifest.schema.json").read_text()))
HOST = re.search(r"## A host.*?```python\n(.*?)```", (DOCS / "export.md").read_text("utf-8"), re.DOTALL)[1]
# As the manual of version 1 gave it.
FIRST_HOST = (Path(__file__).parent / "host_of_version1.txt").read_text("utf-8")

needs_opengl = pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has no OpenGL compute")


def validated(folder):
    """The manifest, once it matches the schema and the folder, and glslang has accepted the shaders."""
    manifest = json.loads((folder / "manifest.json").read_text())
    SCHEMA.validate(manifest)
    for name, digest in manifest["files"].items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == digest
    tasks = [task for kernel in manifest["kernels"].values() for task in kernel["tasks"]]
    for task in tasks:
        source = (folder / task["file"]).read_text("utf-8")
        assert task["source"] in source
        assert sorted(re.findall(r"#extension (\w+)", source)) == sorted(task["extensions"])
    # `./run test` installs glslang on Linux, and the shaders are the same everywhere.
    if manifest["target"] in ("glsl", "vulkan") and (sys.platform == "linux" or shutil.which("glslangValidator")):
        assert shutil.which("glslangValidator"), "install glslang-tools, or use ./run test"
        files = [task["file"] for task in tasks]
        vulkan = [["-V", file, "-o", os.devnull] for file in files]  # -V would link several files together
        for arguments in vulkan if manifest["target"] == "vulkan" else [files]:
            done = subprocess.run(["glslangValidator", *arguments], cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout
    return manifest


def needs_of(folder):
    return json.loads((folder / "needs.json").read_text())["kernels"]


def run_on_opengl(folder, frames=1, *parameters):
    """The arrays that the documented host ends with, in a process that cannot import Glisk."""
    is_version_1 = json.loads((folder / "manifest.json").read_text())["version"] == 1
    script = "import sys; sys.modules['glisk'] = None\n" + (FIRST_HOST if is_version_1 else HOST)
    command = [sys.executable, "-c", script, folder, str(frames), *parameters]
    done = subprocess.run(command, cwd=folder.parent, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    with np.load(folder.parent / "arrays.npz") as arrays:
        return dict(arrays)


def run_on_metal(folder, monkeypatch, frames=1):
    """The same host, with the Metal device standing in for the few calls that it makes to moderngl."""
    if reason := missing():
        pytest.skip(reason)
    with monkeypatch.context() as patches:
        use_metal(patches)
        patches.chdir(folder.parent)
        patches.setattr(sys, "argv", ["host.py", str(folder), str(frames)])
        patches.setattr("moderngl.create_context", lambda *_, **__: _Context(open_device(), folder))
        exec(HOST.replace('== "glsl"', '== "metal"'), {})
    with np.load(folder.parent / "arrays.npz") as arrays:
        return dict(arrays)


class _Context:
    error = "GL_NO_ERROR"

    def __init__(self, device, folder):
        self.device, self.bound = device, {}
        kernels = json.loads((folder / "manifest.json").read_text())["kernels"].values()
        self.tasks = {(folder / t["file"]).read_text("utf-8"): t for kernel in kernels for t in kernel["tasks"]}

    def buffer(self, data=b"", reserve=0):
        return _Buffer(self, len(data) or reserve)

    def copy_buffer(self, target, source, size, offset):
        self.device.copy(Span(target.buffer, 0, size), Span(source.buffer, offset, size))

    def compute_shader(self, source):
        return _Shader(self, source, self.tasks[source])

    def memory_barrier(self):
        pass


class _Buffer:
    def __init__(self, context, size):
        self.context, self.buffer = context, context.device.allocate(size)

    def write(self, data, offset):
        self.context.device.write(self.buffer, offset, np.frombuffer(data, np.uint8))

    def read(self):
        self.context.device.read(self.buffer, 0, out := np.empty(self.buffer.size, np.uint8))
        return out

    def bind_to_storage_buffer(self, slot, offset=0, size=None):
        self.context.bound[slot] = Span(self.buffer, offset, size or self.buffer.size)

    def release(self):
        pass


class _Shader(dict):
    def __init__(self, context, source, task):
        super().__init__({uniform["name"]: _Uniform(uniform["dtype"]) for uniform in task["uniforms"]})
        layout = np.dtype([(name, uniform.dtype) for name, uniform in self.items()], align=True)
        assert [layout.fields[name][1] for name in self] == [uniform["offset"] for uniform in task["uniforms"]]
        uniforms = tuple(Uniform(uniform["name"], uniform["dtype"]) for uniform in task["uniforms"])
        self.context, self.slots = context, range(len(task["bindings"]))
        shader = Shader(task["entry"], source, task["group_size"], len(self.slots), uniforms, "", 0, task["fast_math"])
        (self.program,) = context.device.compile([shader])

    def run(self, x, y):
        spans = [self.context.bound[slot] for slot in self.slots]
        self.context.device.dispatch(self.program, spans, [uniform.value for uniform in self.values()], x * y)


class _Uniform:
    def __init__(self, dtype):
        self.dtype = f"{dtype[0]}{int(dtype[1:]) // 8}"

    def write(self, data):
        self.value = np.frombuffer(data, self.dtype).item()
