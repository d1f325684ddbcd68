"""The web host: a page that runs an export on WebGPU, and the same simulation as an ES module."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import re
import warnings
import zlib
from collections.abc import Mapping

import numpy as np

from glisk.runtime.export.hosts import outline
from glisk.runtime.export.hosts.outline import Json
from glisk.runtime.export.hosts.rendering import folder_of, renderer
from glisk.runtime.export.hosts.web_bundle import bundle
from glisk.runtime.export.kernels import ExportError

TARGETS = ("wgsl",)

_FOLDER = folder_of("web")
_FILES = ("index.html", "runtime.js", "program.js", "data.js", "simulation.js", "simulation.d.ts")
# What a browser gives a page that asks for nothing more.
_DEFAULT_LIMITS = {"maxBufferSize": 256 << 20, "maxStorageBufferBindingSize": 128 << 20}
_TYPED_ARRAYS = {
    "u1": "Uint8Array", "u8": "Uint8Array", "u16": "Uint16Array", "u32": "Uint32Array", "u64": "BigUint64Array",
    "i8": "Int8Array", "i16": "Int16Array", "i32": "Int32Array", "i64": "BigInt64Array",
    "f16": "Float32Array", "f32": "Float32Array", "f64": "Float64Array",
}  # fmt: skip
# A string in Chromium holds at most 2 ** 29 characters, and a script is one.
_MOST_DATA = 500 << 20


def sources(program: str, manifest: Json, files: Mapping[str, bytes]) -> dict[str, bytes]:
    outline.check_version(manifest, "web")
    tasks = [task for kernel in manifest["kernels"].values() for task in kernel["tasks"]]
    for task in tasks:
        if task["extensions"]:
            needs = " and ".join(task["extensions"])
            raise ExportError(f"{task['source']}: a page cannot count on {needs}; export without --native")
    window, shaders = manifest.get("window", {}), {task["file"]: files[task["file"]].decode() for task in tasks}
    context = _types(manifest) | {
        "title": window.get("title") or program,
        "size": window.get("size"),
        "program": _packed(json.dumps({"manifest": manifest, "shaders": shaders}, allow_nan=False).encode()),
        "data": _packed_data(manifest, files),
        "limits": _raised_limits(manifest),
        "runtime": bundle(_FOLDER / "main.js"),
    }
    # Classic scripts can meet only in a global, and a page may hold several exports.
    context["namespace"] = "glisk_" + hashlib.sha256(json.dumps(context).encode()).hexdigest()[:12]
    render = renderer(_FOLDER, context, quoted=json.dumps)
    return {name: render(name).encode(errors="replace") for name in _FILES}


def _packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def _packed_data(manifest: Json, files: Mapping[str, bytes]) -> dict[str, str]:
    """The scalars of each .npy file, deflated and in base 64. Those that are all zeros are left out."""
    raw = {file.name: np.load(io.BytesIO(files[file.name])).tobytes() for file in outline.data_files(manifest, files)}
    packed = {name: _packed(data) for name, data in raw.items() if data.strip(b"\0")}
    if (size := sum(map(len, packed.values()))) > _MOST_DATA:
        raise ExportError(
            f"the arrays' starting contents take {size >> 20} MiB in a page, and a browser loads {_MOST_DATA >> 20} at "
            "most; fill the large ones with a kernel instead"
        )
    return packed


def _raised_limits(manifest: Json) -> dict[str, int]:
    """The limits that the page must ask for beyond the defaults. A binding may be a whole buffer."""
    name, size = max(manifest["buffers"].items(), key=lambda buffer: buffer[1], default=("", 0))
    raised = {limit: size for limit, default in _DEFAULT_LIMITS.items() if size > default}
    if raised:
        warnings.warn(
            f"`{name}` takes {size / 2**20:.0f} MiB, and a browser promises {min(_DEFAULT_LIMITS.values()) >> 20}: "
            "the page asks for more, and says so where the GPU has not got it",
            stacklevel=1,
        )
    return raised


def _types(manifest: Json) -> Json:
    """The TypeScript type of each array, parameter and program."""
    arrays = {name: _TYPED_ARRAYS[array["dtype"]] for name, array in manifest["arrays"].items()}
    arrays |= {name: arrays[alias["arrays"][0]] for name, alias in manifest.get("aliases", {}).items()}
    return {
        "arrays": arrays,
        "parameters": {
            name: "boolean" if parameter["kind"] in ("bool", "button") else "number"
            for name, parameter in manifest.get("parameters", {}).items()
        },
        "programs": {name: _signature(program) for name, program in manifest.get("programs", {}).items()},
    }


def _signature(program: Json) -> str:
    # No reserved word of JavaScript has an underscore.
    names = [
        name if re.fullmatch(r"[A-Za-z]\w*_\w+", name, re.ASCII) else f"argument{place + 1}"
        for place, name in enumerate(program["arguments"])
    ]
    count = len(program["results"])
    result = {0: "void", 1: "number"}.get(count, f"[{', '.join(['number'] * count)}]")
    return f"({', '.join(f'{name}: number | boolean' for name in names)}) => Promise<{result}>"
