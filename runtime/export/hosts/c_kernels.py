"""A kernel, as two C functions: one that steps call, and one for the application, which checks its arguments."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import combinations, groupby, product
from math import prod
from typing import Any, NamedTuple

from glisk.runtime.export.hosts.c_text import TYPES, Names, call, indented, parameter_name, string
from glisk.runtime.export.hosts.identifiers import distinct
from glisk.runtime.export.hosts.outline import Json

SIM = "GliskSimulation *sim"
BEGIN = "if (!glisk_begin(sim, &PROGRAM)) return false;"

_SIZE_CALLS = {"//": "glisk_quotient", "min": "glisk_least", "max": "glisk_most"}


class Function(NamedTuple):
    about: str
    head: str
    body: list[str]


def head(opening: str, parameters: list[str]) -> str:
    return "\n".join(call(opening, [SIM, *parameters], ")"))


class Kernel:
    def __init__(self, name: str, manifest: Json, names: Names) -> None:
        self._name, self._names = name, names
        self._kernel = kernel = manifest["kernels"][name]
        self._all_arrays = manifest["arrays"]
        self.function = f"launch_{names.kernels[name]}"
        # Those that the function takes, in order.
        arguments = [key for key, use in kernel["arrays"].items() if use["role"] == "argument"]
        self.arrays = {key: kernel["arrays"][key] for key in sorted(arguments, key=self._array_place)}
        self._used = {scalar for task in kernel["tasks"] for scalar in _scalars_of(task)}
        self.scalars = {
            key: scalar
            for key, scalar in kernel["scalars"].items()
            if scalar["role"] == "argument" or (scalar["role"] != "offset" and key in self._used)
        }
        # An array and a scalar may have one name.
        keys = [f"array {key}" for key in self.arrays] + [f"scalar {key}" for key in self.scalars]
        keys += [f"result {key}" for key in kernel.get("results", ())]
        self._vectors = _vectors_among(self.scalars)
        keys += [f"vector {name}" for name in self._vectors]
        self._local = distinct(keys, lambda key: parameter_name(key.partition(" ")[2]))

    def for_steps(self) -> Function:
        parameters = [*map(self._array_parameter, self.arrays), *map(self._scalar_parameter, self.scalars)]
        bound = {key for task in self._kernel["tasks"] for binding in task["bindings"] for key in binding["arrays"]}
        unused = [self._array(key) for key in self.arrays if key not in bound]
        unused += [self._scalar(key) for key in self.scalars if key not in self._used]
        body = [f"(void){name};" for name in ["sim"] * (not self._kernel["tasks"]) + unused]
        if "status" in self._kernel:
            body.append(f"glisk_watch(sim, STATUS_{self._names.statuses[self._name]});")
        body += [line for task in self._kernel["tasks"] for line in self._dispatch(task)]
        return Function(self._about(), head(f"static void {self.function}(", parameters), body)

    def for_applications(self) -> Function:
        given = [key for key, scalar in self.scalars.items() if scalar["role"] == "argument" and not self._part(key)]
        results = {self._local[f"result {key}"]: key for key in self._kernel.get("results", ())}
        placed = [(self._array_place(key), self._array_parameter(key)) for key in self.arrays]
        placed += [(list(self._kernel["scalars"]).index(key), self._scalar_parameter(key)) for key in given]
        for name, keys in self._vectors.items():
            vector = f"const {TYPES[self.scalars[keys[0]]['dtype']]} {self._local[f'vector {name}']}[{len(keys)}]"
            placed.append((list(self._kernel["scalars"]).index(keys[0]), vector))
        parameters = [parameter for _, parameter in sorted(placed, key=lambda each: each[0])]
        parameters += [self._result_parameter(name, key) for name, key in results.items()]
        arguments = ["sim", *map(self._array, self.arrays), *map(self._passed_on, self.scalars)]
        work = call(f"{self.function}(", arguments)
        work += [f"glisk_result(sim, {self._array(key)}, {name});" for name, key in results.items()]
        if checks := list(self._checks()):
            work = [*"if ({}) {{".format(" &&\n    ".join(checks)).split("\n"), *indented(work), "}"]
        about = self._about() + " It waits for each result whose pointer is not NULL." * bool(results)
        opening = f"bool {self._names.prefix}_{self.function}("
        return Function(about, head(opening, parameters), [BEGIN, *work, "return glisk_end(sim);"])

    def _array_place(self, key: str) -> int:
        """The scalars are in the order of Python's parameters, so an array's extents show where it came."""
        return min(map(list(self._kernel["scalars"]).index, self._kernel["arrays"][key]["shape"]), default=-1)

    def _about(self) -> str:
        return f"The kernel `{self._name}`, from {self._kernel['source']}."

    def _array(self, key: str) -> str:
        if key in self.arrays:
            return self._local[f"array {key}"]
        return f"ARRAY({self._names.arrays[self._kernel['arrays'][key]['array']]})"

    def _scalar(self, key: str) -> str:
        return self._local[f"scalar {key}"]

    def _array_parameter(self, key: str) -> str:
        return f"const GliskArray *{self._array(key)}"

    def _scalar_parameter(self, key: str) -> str:
        return f"{TYPES[self.scalars[key]['dtype']]} {self._scalar(key)}"

    def _result_parameter(self, name: str, key: str) -> str:
        array = self._all_arrays[self._kernel["arrays"][key]["array"]]
        scalar = "uint16_t" if array["dtype"] == "f16" else TYPES[array["dtype"]]
        extents = " * ".join(map(str, array["element_shape"]))
        return f"{scalar} {name}[{extents}]" if extents else f"{scalar} *{name}"

    def _passed_on(self, key: str) -> str:
        scalar = self.scalars[key]
        if scalar["role"] == "seed":
            return "glisk_random(sim)"
        if scalar["role"] == "extent":
            array, use = next((name, use) for name, use in self.arrays.items() if key in use["shape"])
            return f"({TYPES[scalar['dtype']]}){self._array(array)}->shape[{use['shape'].index(key)}]"
        value = self._part(key) or self._scalar(key)
        return f"glisk_f16({value})" if scalar["dtype"] == "f16" else value

    def _part(self, key: str) -> str:
        """How the application gives a scalar that is a component, or else ""."""
        found = ((name, keys.index(key)) for name, keys in self._vectors.items() if key in keys)
        return next((f"{self._local[f'vector {name}']}[{place}]" for name, place in found), "")

    def _checks(self) -> Iterator[str]:
        uses = self._kernel["arrays"]
        for key, use in self.arrays.items():
            rows, columns = [*use["element_shape"], 0, 0][:2]
            wanted = f"GLISK_{use['dtype'].upper()}, {len(use['shape'])}, {rows}, {columns}"
            yield f"glisk_suits(sim, {self._array(key)}, {string(f'`{key}`')}, {wanted})"
        for pair in combinations((key for key, use in uses.items() if use["role"] != "scratch"), 2):
            written, other = sorted(pair, key=lambda key: not uses[key]["written"])
            if uses[written]["written"] and self.arrays.keys() & pair:
                yield f"glisk_apart(sim, {self._array(written)}, {self._array(other)})"
        pools = (binding["arrays"] for task in self._kernel["tasks"] for binding in task["bindings"])
        for first, other in dict.fromkeys((pool[0], other) for pool in pools for other in pool[1:]):
            if self.arrays.keys() & {first, other}:
                yield f"glisk_together(sim, {self._array(first)}, {self._array(other)})"

    def _dispatch(self, task: Json) -> list[str]:
        spans, values = [], {key: self._scalar(key) for key in self.scalars}
        for binding in sorted(task["bindings"], key=lambda binding: binding["slot"]):
            members = list(map(self._array, binding["arrays"]))
            spans.append(f"glisk_{'whole_buffer' if 'offsets' in binding else 'span'}({members[0]})")
            for key, member in zip(binding.get("offsets", ()), members, strict=False):
                dtype = self._kernel["scalars"][key]["dtype"]
                values[key] = f"({TYPES[dtype]})({member}->offset / {binding['word_bytes']})"
        scalars = [f"{{.{uniform['dtype']} = {values[uniform['scalar']]}}}" for uniform in task["uniforms"]]
        return [
            f"glisk_dispatch(sim, SHADER_{self._names.shaders[task['file']]}, {self._size(task['groups'])},",
            *indented(call("SPANS(", spans, "),") if spans else ["NULL,"]),
            *indented(call("SCALARS(", scalars, "));") if scalars else ["NULL);"]),
        ]

    def _size(self, size: Any, is_operand: bool = False) -> str:
        if isinstance(size, str):
            return f"(int64_t){self._scalar(size)}"
        if not isinstance(size, list):
            return str(size)
        operator, left, right = size
        if operator in _SIZE_CALLS:
            return f"{_SIZE_CALLS[operator]}({self._size(left)}, {self._size(right)})"
        widen = "(int64_t)" * (isinstance(left, int) and isinstance(right, int))
        text = f"{widen}{self._size(left, True)} {operator} {self._size(right, True)}"
        return f"({text})" if is_operand else text


def _vectors_among(scalars: Json) -> dict[str, list[str]]:
    """The components of a vector argument are `wind_0`, `wind_1`..., and a matrix's `turn_0_0`..., row by row."""
    vectors = {}
    arguments = [key for key, scalar in scalars.items() if scalar["role"] == "argument"]
    for name, run in groupby(arguments, lambda key: re.sub(r"(_\d+){1,2}$", "", key)):
        keys = list(run)
        extents = [int(last) + 1 for last in keys[-1].removeprefix(name).split("_")[1:]]
        whole = ("_".join([name, *map(str, index)]) for index in product(*map(range, extents)))
        is_whole = extents and prod(extents) == len(keys) and keys == list(whole)
        if is_whole and len({scalars[key]["dtype"] for key in keys}) == 1:
            vectors[name] = keys
    return vectors


def _scalars_of(task: Json) -> Iterator[str]:
    yield from (uniform["scalar"] for uniform in task["uniforms"])
    yield from _names_in(task["groups"])


def _names_in(size: Any) -> list[str]:
    if isinstance(size, list):
        return _names_in(size[1]) + _names_in(size[2])
    return [size] if isinstance(size, str) else []
