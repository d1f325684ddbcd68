"""The C host: a library that runs an export over OpenGL or Metal, and an example that uses it."""

from __future__ import annotations

from collections.abc import Mapping

from glisk.runtime.export.hosts import c_text, outline
from glisk.runtime.export.hosts.c_kernels import BEGIN, SIM, Function, Kernel, head
from glisk.runtime.export.hosts.c_steps import Expressions, Steps
from glisk.runtime.export.hosts.c_text import Names
from glisk.runtime.export.hosts.identifiers import distinct
from glisk.runtime.export.hosts.outline import Json, Status
from glisk.runtime.export.hosts.rendering import folder_of, renderer
from glisk.runtime.export.kernels import ExportError

TARGETS = ("glsl", "metal")

_FOLDER = folder_of("c")
_COMMON = (
    *("glisk.h", "glisk_device.h", "glisk_internal.h", "glisk_numbers.h"),
    *("glisk.c", "glisk_arrays.c", "glisk_controls.c", "glisk_format.c", "glisk_status.c", "glisk_steps.c"),
)
_DEVICE = {"glsl": ("glisk_opengl.h", "glisk_opengl.c", "glisk_nvidia.c"), "metal": ("glisk_metal.c",)}
_EXAMPLE = {"glsl": ("run_egl.h", "run_egl.c"), "metal": ()}
# As in glisk.h.
_MAX_AXES = 12


def sources(program: str, manifest: Json, files: Mapping[str, bytes]) -> dict[str, bytes]:
    outline.check_version(manifest, "c")
    for name, array in manifest["arrays"].items():
        if len(array["shape"]) > _MAX_AXES:
            raise ExportError(f"`{name}` has {len(array['shape'])} axes, and the c host takes at most {_MAX_AXES}")
    names, target = Names(program, manifest), manifest["target"]
    prefix, library = names.prefix, (*_COMMON, *_DEVICE[target])
    context = _tables(manifest, files) | _functions(manifest, names, outline.data_files(manifest, files))
    context |= {"title": program, "prefix": prefix, "names": names, "opengl": target == "glsl"}
    context["library"] = [file for file in (f"{prefix}.c", *library) if file.endswith(".c")]
    render = renderer(
        _FOLDER, context, string=c_text.string, comment=c_text.comment, double=c_text.double, part=c_text.part
    )
    rendered = {f"{prefix}.h": "program.h", f"{prefix}.c": "program.c", f"{prefix}_tables.h": "tables.h"}
    rendered |= {"run.c": "run.c", "CMakeLists.txt": "CMakeLists.txt"}
    texts = {file: render(name) for file, name in rendered.items()}
    texts |= {file: (_FOLDER / file).read_text("utf-8") for file in (*library, *_EXAMPLE[target])}
    return {file: text.encode() for file, text in texts.items()}


def _tables(manifest: Json, files: Mapping[str, bytes]) -> Json:
    tasks = [task for kernel in manifest["kernels"].values() for task in kernel["tasks"]]
    lines = {task["file"]: files[task["file"]].decode().splitlines(keepends=True) for task in tasks}
    return {
        **{member: manifest.get(member, {}) for member in ("variables", "inputs", "keys", "aliases")},
        **{member: manifest[member] for member in ("buffers", "arrays", "max_groups")},
        "array_summaries": [_summary(name, array) for name, array in manifest["arrays"].items()],
        "data_files": outline.data_files(manifest, files),
        "controls": outline.controls(manifest),
        "statuses": [_in_short_strings(status) for status in outline.statuses(manifest)],
        "tasks": tasks,
        "lines": {file: [piece for line in text for piece in c_text.pieces(line)] for file, text in lines.items()},
    }


def _summary(name: str, array: Json) -> str:
    shape = "".join(f"[{extent}]" for extent in array["shape"] + array["element_shape"])
    return f"{name}: {array['dtype']}{shape}{', planar' if array['layout'] == 'planar' else ''}"


def _in_short_strings(status: Status) -> Status:
    def cut(part: str | outline.Number) -> list[str] | list[outline.Number]:
        return c_text.pieces(part) if isinstance(part, str) else [part]

    messages = [each._replace(parts=[piece for part in each.parts for piece in cut(part)]) for each in status.messages]
    return status._replace(messages=messages)


def _functions(manifest: Json, names: Names, files: list[outline.DataFile]) -> Json:
    kernels = {name: Kernel(name, manifest, names) for name in manifest["kernels"]}
    private = [kernel.for_steps() for kernel in kernels.values()]
    public = [kernel.for_applications() for kernel in kernels.values()]
    for part, about in (("setup", "What the program does before its main loop."), ("frame", "One turn of that loop.")):
        body = Steps(manifest, names, kernels, files, part).body(manifest.get(part, ()))
        private.append(Function(about, f"static void {part}({SIM})", body))
    for name, program in manifest.get("programs", {}).items():
        about = f"The program `{name}`, from {program['source']}."
        body = Steps(manifest, names, kernels, files, "program").body(program["steps"])
        private.append(Function(about, f"static void steps_{names.programs[name]}({SIM})", body))
        public.append(_program_call(name, program, names, about))
    return {"private": private, "public": public}


def _program_call(name: str, program: Json, names: Names, about: str) -> Function:
    arguments, results, variable = program.get("arguments", ()), program.get("results", ()), Expressions(names).variable
    keys = [f"argument {each}" for each in arguments] + [f"{number} {each}" for number, each in enumerate(results)]
    local = distinct(keys, lambda key: c_text.parameter_name(key.partition(" ")[2].removeprefix(f"{name}_")))
    given = {local[f"argument {each}"]: each for each in arguments}
    taken = {local[f"{number} {each}"]: each for number, each in enumerate(results)}
    parameters = [f"double {each}" for each in given] + [f"double *{each}" for each in taken]
    body = [
        BEGIN,
        *(f"{variable(each)} = {parameter};" for parameter, each in given.items()),
        f"steps_{names.programs[name]}(sim);",
        "if (!glisk_end(sim)) return false;",
        *(f"if ({parameter}) *{parameter} = {variable(each)};" for parameter, each in taken.items()),
        "return true;",
    ]
    return Function(about, head(f"bool {names.prefix}_call_{names.programs[name]}(", parameters), body)
