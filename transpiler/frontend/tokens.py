"""A function's text, rebuilt from the tokens that CPython holds for as long as it runs what it has parsed.

That is all that is left of a piped script, or of a text that was made for `exec` and dropped. The tokens lie in an
ordinary list, among the parser's other objects. Layout and comments are gone, so the result is checked against the
function's instructions, which also say what line each statement was on.
"""

from __future__ import annotations
import __future__

import ast
import bisect
import dis
import gc
import keyword
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType

# These depend on layout, or on how the rest of the module imports its names.
_INCIDENTAL = frozenset({"NOP", "EXTENDED_ARG", "PUSH_NULL"})
_JUMPS = frozenset(dis.hasjrel)
_CONTINUES = re.compile(r"\s|(else|elif|except|finally)\b")
_STRING = re.compile(r"""(?is)([bfru]{0,2})(['"]).*\2$""")
_OPENS_F_STRING = re.compile(r"""(?i)(r?[ft]|[ft]r)('|"|'''|\"\"\")""")


def rebuilt_text(code: CodeType) -> str | None:
    for tokens in _parsers_tokens():
        if code.co_name in tokens:
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                for block in _blocks(_logical_lines(_as_written(iter(tokens)))):
                    if any(f"def {code.co_name}" in line for line in block) and (text := _placed(block, code)):
                        return text
    return None


def _parsers_tokens() -> Iterator[list[str]]:
    """Every list that may be a parser's, and has a `def`."""
    for held in gc.get_objects():
        if (
            type(held) is list
            and held
            and type(held[0]) is bytes
            and any(type(x) is bytes and x == b"def" for x in held)
        ):
            yield [item.decode(errors="replace") for item in held if type(item) is bytes]


def _as_written(tokens: Iterator[str]) -> Iterator[str]:
    """Leaves out what the parser adds once it has seen the token after a run of strings."""
    has_bytes, expressions = False, 0
    for token in tokens:
        yield token
        if (string := _STRING.match(token)) and not _OPENS_F_STRING.fullmatch(token):
            if "b" in string[1].lower():
                has_bytes = True
                if sys.version_info >= (3, 12):
                    next(tokens, None)  # its own value
            elif "f" in string[1].lower() and sys.version_info < (3, 12):
                expressions += sum(isinstance(node, ast.FormattedValue) for node in ast.walk(ast.parse(token)))
            continue
        if has_bytes:
            next(tokens, None)  # the value of the run
        while expressions:  # each has tokens of its own, and ends in an empty one
            expressions -= not next(tokens, "")
        has_bytes = False


def _logical_lines(tokens: Iterator[str]) -> Iterator[str]:
    """An empty token ends a line. Those that follow it indent after a colon, and otherwise dedent."""
    depth, line, last = 0, "", ""
    quotes: list[str] = []  # of the f-strings under way, which from Python 3.12 are several tokens
    for token in tokens:
        if quotes:
            line += " " * (last[-1:].isalnum() and token[:1].isalnum()) + token
        elif token and not token.startswith("#"):
            line += " " * (bool(line) and _is_spaced(last, token)) + token
        else:
            if line:
                yield "    " * depth + line
            else:
                depth += 1 if last == ":" else -1
                last = ""
            line = ""
            continue
        if opening := _OPENS_F_STRING.fullmatch(token):
            quotes.append(opening[2])
        elif quotes[-1:] == [token]:
            quotes.pop()
        last = token


def _is_spaced(last: str, token: str) -> bool:
    is_applied = token in ("(", "[") and (last in (")", "]") or (last.isidentifier() and not keyword.iskeyword(last)))
    return not (is_applied or last in ("(", "[", "{", ".", "@") or token in (")", "]", "}", ",", ":", "."))


def _blocks(lines: Iterator[str]) -> list[list[str]]:
    """The outermost statements."""
    blocks: list[list[str]] = []
    for line in lines:
        if blocks and (_CONTINUES.match(line) or blocks[-1][-1].startswith("@")):
            blocks[-1].append(line)
        else:
            blocks.append([line])
    return blocks


def _placed(block: list[str], code: CodeType) -> str | None:
    """If the block defines `code`: its text, with blank lines that put the function's statements where they were."""
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        compiled = compile("\n".join(block), "<tokens>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    twin = next((each for each in _nested(compiled) if _meaning(each) == _meaning(code)), None)
    if twin is None:
        return None
    pairs = [(twin.co_firstlineno, code.co_firstlineno)]
    pairs += [(ours[0], theirs[0]) for ours, theirs in zip(_steps(twin), _steps(code), strict=True) if theirs[0]]
    wanted = dict(sorted(pairs, key=lambda pair: -pair[1]))  # the earliest for each line
    text, number = "", 1
    for line in block:
        text += "\n" * (wanted.get(number, 0) - 1 - text.count("\n")) + line + "\n"
        number += line.count("\n") + 1
    return text


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _meaning(code: CodeType) -> object:
    return code.co_qualname, code.co_varnames, [step[1:] for step in _steps(code)]


def _steps(code: CodeType) -> list[tuple[int, str, object]]:
    """Each instruction's line, operation and argument. One that names two variables counts as two."""
    parts = [
        (each, argument)
        for each in dis.get_instructions(code)
        if each.opname not in _INCIDENTAL
        for argument in (each.argval if each.opname.count("FAST") == 2 else [each.argval])
    ]
    offsets = [each.offset for each, _ in parts]

    def step(each: dis.Instruction, argument: object) -> tuple[int, str, object]:
        line = (each.positions and each.positions.lineno) or 0
        if each.opcode in _JUMPS:
            return line, each.opname, bisect.bisect_left(offsets, each.argval)
        operation = "FAST" if "FAST" in each.opname else each.opname.replace("LOAD_METHOD", "LOAD_ATTR")
        return line, operation, _meaning(argument) if isinstance(argument, CodeType) else repr(argument)

    return [step(*part) for part in parts]
