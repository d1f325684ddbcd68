"""A manifest's steps, as C statements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from glisk.runtime.export.hosts import c_text, outline
from glisk.runtime.export.hosts.c_kernels import Kernel
from glisk.runtime.export.hosts.c_text import TYPES, Names, call, indented, literal, string
from glisk.runtime.export.hosts.infix import Code, Infix, Level, can_fail, constant
from glisk.runtime.export.hosts.outline import DataFile, Json

_STOP_IF_FAILED = "if (glisk_failed(sim)) return;"


class Expressions(Infix):
    calls = (
        {name: f"{name}({{}})" for name in "floor ceil trunc sqrt exp log sin cos tan asin acos atan tanh".split()}
        | {"abs": "fabs({})", "round": "nearbyint({})", "f32": "glisk_f32({})", "exact": "glisk_exact(sim, {})"}
        | {"**": "pow({}, {})", "atan2": "atan2({}, {})", "min": "glisk_min({}, {})", "max": "glisk_max({}, {})"}
        | {"//": "glisk_floor_div({}, {})", "%": "glisk_mod({}, {})"}
        | {"&": "glisk_and({}, {})", "|": "glisk_or({}, {})", "^": "glisk_xor({}, {})"}
        | {"<<": "glisk_shift_left({}, {})", ">>": "glisk_shift_right({}, {})"}
    )
    logic = {"and": "&&", "or": "||", "not": "!"}

    def __init__(self, names: Names) -> None:
        self._names = names

    def literal(self, value: float) -> str:
        return c_text.double(value).replace("INFINITY", "HUGE_VAL").replace("NAN", "(double)NAN")

    def variable(self, name: str) -> str:
        return f"VAR({self._names.variables[name]})"

    def truth_as_number(self, truth: Code) -> Code:
        return Code(f"(double)({truth.text})", Level.UNARY)

    def select(self, condition: Code, yes: Code, no: Code) -> Code:
        return Code(f"{condition.at(Level.COMPARISON)} ? {yes.at(Level.SUM)} : {no.at(Level.SUM)}", Level.LOGIC)


class Steps:
    """Prints the steps of one `part`: "setup", "frame" or "program"."""

    def __init__(
        self, manifest: Json, names: Names, kernels: Mapping[str, Kernel], files: Sequence[DataFile], part: str
    ) -> None:
        self._manifest, self._names, self._kernels, self._part = manifest, names, kernels, part
        self._files = {(file.name, file.array): number for number, file in enumerate(files) if not file.is_start}
        self._expressions = Expressions(names)

    def body(self, steps: Sequence[Json]) -> list[str]:
        return self._block(steps) or ["(void)sim;"]

    def _block(self, steps: Sequence[Json]) -> list[str]:
        printers = {"launch": self._launch, "write": self._write, "fill": self._fill, "copy": self._copy}
        printers |= {"set": self._set, "read": self._read, "if": self._if, "while": self._while, "fail": self._fail}
        return [line for step in steps if outline.has_effect([step]) for line in printers[outline.kind_of(step)](step)]

    def _number(self, expression: Any) -> str:
        return self._expressions.number(expression).text

    def _offset(self, expression: Any) -> str:
        return str(expression) if type(expression) is int else self._number(expression)

    def _array(self, name: str) -> str:
        return f"ARRAY({self._names.arrays[name]})"

    def _place(self, step: Json, kind: str) -> list[str]:
        return ["sim", self._array(step[kind]), self._offset(step["offset"])]

    def _launch(self, step: Json) -> list[str]:
        kernel = self._kernels[step["launch"]]
        arrays = [self._array(step["arrays"][key]) for key in kernel.arrays]
        scalars = [self._scalar(step, key, scalar) for key, scalar in kernel.scalars.items()]
        return call(f"{kernel.function}(", ["sim", *arrays, *scalars])

    def _scalar(self, step: Json, key: str, scalar: Json) -> str:
        is_seed, dtype = scalar["role"] == "seed", scalar["dtype"]
        if is_seed and (key not in step["scalars"] or (self._part != "setup" and self._manifest["version"] > 1)):
            return "glisk_random(sim)"
        text = self._converted(outline.scalar_of(step, key), dtype, f"`{key}` of `{step['launch']}`")
        return f"sim->frames ? glisk_random(sim) : {text}" if is_seed and self._part == "frame" else text

    def _converted(self, expression: Any, dtype: str, what: str) -> str:
        if (value := constant(expression)) is not None and (text := literal(value, dtype)):
            return text
        number = self._expressions.number(expression)
        match dtype:
            case "u1":
                return self._expressions.truth(expression).text
            case "f16":
                return f"glisk_f16({number.text})"
            case "f32":
                return f"(float){number.at(Level.UNARY)}"
            case "f64":
                return number.text
        return f"({TYPES[dtype]})glisk_fitted(sim, {number.text}, GLISK_{dtype.upper()}, {string(what)})"

    def _write(self, step: Json) -> list[str]:
        if "file" in step:
            number, offset = self._files[step["file"], step["write"]], self._offset(step["offset"])
            return [f"glisk_store_file(sim, {number}, {offset}); /* {c_text.comment(step['file'])} */"]
        values, dtype = step["values"], self._manifest["arrays"][step["write"]]["dtype"]
        if not values:
            return []
        if not any(_needs_64_bits(value, dtype) for value in values):
            listed = list(map(self._number, values))
            listed[0] = "VALUES(" + listed[0]
            return call("glisk_store(", [*self._place(step, "write"), str(len(values)), *listed], "));")
        listed = [self._converted(value, dtype, f"a value for `{step['write']}`") for value in values]
        listed[0] = f"(const {TYPES[dtype]}[]){{{listed[0]}"
        return call("glisk_store_bytes(", [*self._place(step, "write"), str(8 * len(values)), *listed], "});")

    def _fill(self, step: Json) -> list[str]:
        place = [*self._place(step, "fill"), str(step["size"])]
        if "word" in step:
            words = [step["word"]] * 2
        elif _needs_64_bits(step["value"], self._manifest["arrays"][step["fill"]]["dtype"]):
            words = [step["value"] >> shift & 0xFFFFFFFF for shift in (0, 32)]
        else:
            return call("glisk_fill(", [*place, self._number(step["value"])])
        return call("glisk_fill_words(", [*place, *(f"{word:#x}u" if word else "0" for word in words)])

    def _copy(self, step: Json) -> list[str]:
        source = [self._array(step["from"]), self._offset(step["from_offset"])]
        return call("glisk_copy(", [*self._place(step, "copy"), str(step["size"]), *source])

    def _set(self, step: Json) -> list[str]:
        assignment = f"{self._expressions.variable(step['set'])} = {self._number(step['to'])};"
        return [assignment] + [_STOP_IF_FAILED] * can_fail(step["to"])

    def _read(self, step: Json) -> list[str]:
        into = "&" + self._expressions.variable(step["into"])
        return call("if (!glisk_load(", [*self._place(step, "read"), into], ")) return;")

    def _if(self, step: Json) -> list[str]:
        lines = [f"if ({self._expressions.truth(step['if']).text}) {{", *indented(self._block(step["then"]))]
        if otherwise := self._block(step.get("else", ())):
            lines += ["} else {", *indented(otherwise)]
        return [*lines, "}"]

    def _while(self, step: Json) -> list[str]:
        condition = self._expressions.truth(step["while"]).at(Level.COMPARISON)
        return [f"while ({condition} && !glisk_failed(sim)) {{", *indented(self._block(step["do"])), "}"]

    def _fail(self, step: Json) -> list[str]:
        # A kernel that failed before this came first, and may be the cause.
        return ["glisk_fetch(sim, NULL);", f'glisk_fail(&sim->failure, "%s", {string(step["fail"])});', "return;"]


def _needs_64_bits(value: Any, dtype: str) -> bool:
    """Whether it is an integer that a double would round."""
    return dtype in ("i64", "u64") and isinstance(value, int) and abs(value) > 2**53
