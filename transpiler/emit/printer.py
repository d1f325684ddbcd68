"""Prints laid-out IR as statements, for every language."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from glisk.transpiler import ir
from glisk.transpiler.emit import spellings
from glisk.transpiler.emit.constants import NamedConstants
from glisk.transpiler.emit.dialect import Dialect, Operand
from glisk.transpiler.emit.memory import Memory
from glisk.transpiler.emit.namer import Namer, describe, origin
from glisk.transpiler.emit.nesting import Nesting
from glisk.transpiler.emit.precision import precise_ops
from glisk.transpiler.emit.statements import Statements
from glisk.transpiler.emit.syntax import ATOM, CONDITIONAL, PREFIX, Expr, assignment, call, folded, infix, lane, prefix
from glisk.transpiler.ir import Block, Const, Op, Place, Value, ops
from glisk.transpiler.ir.types import Numeric, is_native, tensor, u32
from glisk.transpiler.pauses import allow_pause
from glisk.transpiler.target import Fault

# A longer expression gets a variable even if it is used once.
_LONGEST_NESTED = 72
_LONGEST_LINE = 116
_JUMPS = {ir.Break: "break;", ir.Continue: "continue;", ir.Exit: "return;"}
_TABLE_ROW = 9


@dataclass
class _Compound:
    head: str
    body: list[_Statement]
    otherwise: list[_Statement] = field(default_factory=list)
    # For `if (...) break;`, the condition for going on.
    sustaining: Expr | None = None


_Statement = str | _Compound
# The latest value in a block to have each name, type and precision, and which statement declared its variable.
_Variables = dict[tuple[str | None, Numeric, bool], tuple[Value, int]]


def _lines(statements: list[_Statement], indent: str, grammar: Statements) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, str):
            yield indent + folded(statement, indent, _LONGEST_LINE).replace("\n", "\n" + indent)
            continue
        head, body = statement.head, statement.body
        if head.startswith("if") and len(body) == 1 and not statement.otherwise and isinstance(body[0], str):
            line = indent + grammar.short_if(head, body[0])
            if len(line) <= _LONGEST_LINE and "\n" not in line:
                yield line
                continue
        yield f"{indent}{head} {{"
        while True:
            yield from _lines(statement.body, indent + "    ", grammar)
            match statement.otherwise:
                case []:
                    break
                case [_Compound() as following] if following.head.startswith("if"):
                    statement = following
                    yield f"{indent}}} else {statement.head} {{"
                case rest:
                    statement = _Compound("", rest)
                    yield f"{indent}}} else {{"
        yield f"{indent}}}"


class Printer:
    """`outside` spells what the shader's surroundings provide: parameters, thread numbers and barriers."""

    def __init__(
        self,
        dialect: Dialect,
        namer: Namer,
        outside: Callable[[ir.Node], Expr],
        cancelling: set[Op],
        constants: NamedConstants,
    ) -> None:
        self.dialect = dialect
        self.grammar = dialect.statements
        self.namer = namer
        self.outside = outside
        self.memories: dict[ir.Root, Memory] = {}
        # The text of each constant table, and of each function after those that it calls.
        self.tables: list[str] = []
        self.functions: list[str] = []
        self._function_names: dict[ir.Function, str] = {}
        self._exprs: dict[Value, Expr] = {}
        self._cells: dict[ir.Root, str] = {}
        self._nesting = Nesting(())
        self._exposed: set[ir.Node] = set()
        self._cancelling, self._constants = cancelling, constants

    def define_functions(self, body: Block) -> None:
        """Print every function that `body` calls."""
        for node in ir.walk(body):
            if isinstance(node, ir.Call) and node.function not in self._function_names:
                self.define_functions(node.function.body)
                self._define(node.function)

    def body(self, body: Block) -> str:
        self._exposed = self.dialect.exposed_accesses(body)
        self._nesting = Nesting(body, precise=precise_ops(body, self._cancelling, self.dialect))
        return self._text(self._block(body))

    def _text(self, statements: list[_Statement]) -> str:
        constants = [f"    {line}" for line in self._constants.declarations()]
        return "\n".join((*constants, *_lines(statements, "    ", self.grammar)))

    def _define(self, function: ir.Function) -> None:
        name = self._function_names[function] = self.namer.function(function.name)
        self.dialect.position = function.position
        precise = precise_ops(function.body, self._cancelling, self.dialect)
        self._nesting = Nesting(function.body, function.results, precise)
        self.namer.open_scope()
        parameters = []
        for param in function.params:
            self._exprs[param] = Expr(self.namer.fresh(param.name, "arg"))
            parameters.append(self.grammar.parameter(self.dialect.type(param.type), self._exprs[param].text))
        result, targets = None, []
        if len(function.results) == 1:
            result = self.dialect.type(function.results[0].type)
        else:
            for value in function.results:
                targets.append(self.namer.fresh(f"out_{value.name}" if value.name else "result"))
                parameters.append(self.grammar.result_parameter(self.dialect.type(value.type), targets[-1]))
        statements = self._block(function.body)
        for target, value in zip(targets or [""], function.results, strict=False):
            expr = self._expr(value)
            statements.append(f"{self.grammar.result_target(target)} = {expr};" if target else f"return {expr};")
        self.namer.close_scope()
        head = self.grammar.function_head(name, parameters, result)
        if function.position:
            head = f"// From {origin(function.position)}\n{head}"
        self.functions.append(f"{head} {{\n{self._text(statements)}\n}}")

    def _block(self, block: Block) -> list[_Statement]:
        out: list[_Statement] = []
        variables: _Variables = {}
        nesting = self._nesting
        self.namer.open_scope()
        for node in block:
            if nesting.is_dead(node):
                continue
            allow_pause()
            self.dialect.position = node.position or self.dialect.position
            if self._declare(node, nesting.declarations.get(node, ()), out):
                continue
            if isinstance(node, Value):
                self._value(node, out, variables)
            elif isinstance(node, ir.Store):
                out.append(self._store(node))
            elif isinstance(node, ir.If):
                self._if(node, out)
            elif isinstance(node, ir.For):
                out.append(self._for(node))
            elif isinstance(node, ir.While):
                out.append(self._while(node))
            else:
                out.append(_JUMPS.get(type(node)) or self.outside(node).text)
        self.namer.close_scope()
        return out

    def _declare(self, node: ir.Node, cells: list[ir.Cell] | tuple[()], out: list[_Statement]) -> bool:
        """Declare the cells first used by `node`, and say whether that took care of the node itself."""
        for cell in cells:
            name = self._cells[cell] = self.namer.fresh(cell.name, "variable")
            if not is_native(cell.element):
                held = self.dialect.type(self._held_as(cell.element))
                out.append(f"{self.grammar.local_array(held, name, cell.element.size)};")
            elif isinstance(node, ir.Store) and node.place == Place(cell):
                out.append(f"{self._variable(cell.element, name, self._expr(node.value))};")
                return True
            else:
                out.append(f"{self._variable(cell.element, name)};")
        return False

    def _held_as(self, type: Numeric) -> Numeric:
        """What a local array of this type's components holds. NVIDIA's compiler cannot index one of 64-bit numbers."""
        return tensor(u32, (2,)) if self._is_halved(type) else type.scalar

    def _is_halved(self, type: Numeric) -> bool:
        return Fault.WIDE_LOCAL_ARRAYS in self.dialect.faults and type.scalar.bits == 64 and not is_native(type)

    def _from_local(self, slot: Expr, type: Numeric) -> Expr:
        return self.dialect.joined(slot, type.scalar) if self._is_halved(type) else slot

    def _variable(self, type: Numeric, name: str, value: Expr | None = None) -> str:
        return self.grammar.variable(self.dialect.type(type), name, value)

    def _expr(self, value: Value) -> Expr:
        expr = self._constants.find(value) if isinstance(value, Const) else None
        if (expr := expr or self._exprs.get(value)) is None:
            if not isinstance(value, Const):
                expr = self.outside(value)
            else:
                expr = spellings.constant(self.dialect, value) if is_native(value.type) else self._table(value)
            self._exprs[value] = expr
        return expr

    def _operands(self, values: tuple[Value, ...]) -> list[Operand]:
        return [Operand(value, self._expr(value)) for value in values]

    def _table(self, value: Const) -> Expr:
        name = self.namer.fresh("table", outermost=True)
        held, items = self.dialect.table_items(value)
        if self._is_halved(value.type):
            held = self._held_as(value.type)
            items = [f"uvec2({low:#x}u, {high:#x}u)" for low, high in value.data.view("u4").reshape(-1, 2).tolist()]
        self.tables.append(self.dialect.render("table", held, name=name, items=items, row=_TABLE_ROW))
        return Expr(name)

    def _value(self, node: Value, out: list[_Statement], variables: _Variables) -> None:
        hint = self._nesting.hints.get(node)
        if isinstance(node, Op):
            if node.op is ops.MEMBER:
                return
            expr = self._op(node)
            hint = hint if node.args else node.op.name
        elif isinstance(node, ir.Load):
            expr = self._load(node)
            index = next((f"_{each.name}" for each in node.place.indices if each.name), "_value")
            hint = node.place.root.name + ("_before" if isinstance(node.place.root, ir.Cell) else index)
        elif isinstance(node, ir.Atomic):
            out.extend(self.memories[node.place.root].before_atomic())
            expr, hint = self._atomic(node, out), "previous"
            if not self._nesting.uses[node]:
                out.append(self.grammar.discarded(expr))
                return
        else:
            assert isinstance(node, ir.Call)
            args = self.dialect.arguments([self._expr(arg) for arg in node.args])
            if len(node.function.results) != 1:
                args += map(self.grammar.result_argument, self._results(node, out))
                out.append(f"{call(self._function_names[node.function], *args)};")
                return
            expr = call(self._function_names[node.function], *args)
        self.dialect.type(node.type)
        if node not in self._nesting.nested or (len(expr.text) > _LONGEST_NESTED and self._is_operand(node)):
            expr = self._assign(node, node.name or hint or describe(expr.operator, expr.operands), expr, out, variables)
        self._exprs[node] = expr

    def _assign(
        self, node: Value, wanted: str | None, expr: Expr, out: list[_Statement], variables: _Variables
    ) -> Expr:
        """Put a value in a variable: as in the source, that of the last value of its name, if that is done with."""
        precise = node in self._nesting.precise
        if precise and expr.operator == "to_f16":
            unrounded = self.namer.fresh("unrounded")
            out.append(f"precise {self._variable(node.type, unrounded)} = {expr.operands[0]};")
            expr = call("to_f16", unrounded)
        key = wanted, node.type, precise
        previous, declared = variables.get(key, (None, 0))
        if wanted and previous is not None and not self._nesting.outlives(previous, node):
            variables[key] = node, declared
            out[declared] = self.grammar.reassignable(str(out[declared]))
            out.append(assignment(self._exprs[previous].text, expr))
            return self._exprs[previous]
        name = self.namer.fresh(wanted)
        variables[key] = node, len(out)
        out.append(f"{'precise ' * precise}{self.grammar.constant(self.dialect.type(node.type), name, expr)};")
        return Expr(name)

    def _is_operand(self, node: Value) -> bool:
        return isinstance(self._nesting.user[node], Op | ir.Load | ir.Call)

    def _results(self, node: ir.Call, out: list[_Statement]) -> list[Expr]:
        """Declare a variable for each result of a call."""
        names = []
        for number, result in enumerate(node.function.results):
            members = self._nesting.members[node].get(number, [])
            names.append(Expr(self.namer.fresh((members[-1].name or result.name) if members else "unused")))
            out.append(f"{self._variable(result.type, names[-1].text)};")
            self._exprs.update(dict.fromkeys(members, names[-1]))
        return names

    def _op(self, node: Op) -> Expr:
        if not node.args:
            return self.outside(node)
        operands = self._operands(node.args)
        if node.op is ops.SAMPLE:
            return Expr(f"textureLod({self.outside(node)}, {operands[0].expr}, 0.0)")
        if node.op is ops.EXTRACT and not is_native(node.args[0].type):
            item = self._from_local(Expr(f"{operands[0].expr}[{operands[1].expr}]"), node.args[0].type)
            return self.dialect.from_table(item, node.args[0])
        return spellings.spell(self.dialect, node, operands)

    def _local(self, place: Place) -> Expr:
        name, element = Expr(self._cells[place.root]), place.root.element
        if not place.path:
            return name
        if is_native(element):
            return spellings.component(name, element.shape, self._operands(place.path))
        return Expr(f"{name}[{self._expr(place.path[0])}]")

    def _address(self, node: ir.Access) -> Expr:
        address = self._expr(node.place.operands[0])
        if node not in self._exposed or self.memories[node.place.root].storage.table_slots:
            return address
        zero = self.dialect.opaque_zero()
        return zero if address.text == "0" else infix(address, "+", zero)

    def _load(self, node: ir.Load) -> Expr:
        place = node.place
        if isinstance(place.root, ir.Cell):
            return self._from_local(self._local(place), place.root.element)
        memory, address = self.memories[place.root], self._address(node)
        if not (place.indices and place.path):
            return memory.read(address) if place.path else memory.load(address)
        assert isinstance(step := place.path[0], Const)
        return lane(memory.slot(address), step.value, memory.storage.lanes)

    def _store(self, node: ir.Store) -> str:
        place, value = node.place, self._expr(node.value)
        if isinstance(place.root, ir.Cell):
            if self._is_halved(place.root.element):
                value = self.dialect.halved(value, place.target.scalar)
            return assignment(self._local(place).text, value)
        memory = self.memories[place.root]
        return (memory.write if place.path else memory.store)(self._address(node), value)

    def _atomic(self, node: ir.Atomic, out: list[_Statement]) -> Expr:
        memory, address = self.memories[node.place.root], self._address(node)
        if Fault.CHOICES_IN_ATOMICS in self.dialect.faults and any(sign in address.text for sign in ("?", "&&", "||")):
            name = self.namer.fresh("at")
            out.append(f"{self._variable(node.place.operands[0].type, name, address)};")
            address = Expr(name)
        perform = memory.update if node.place.path else memory.combine
        return perform(node.op, address, self._expr(node.value))

    def _negated(self, condition: Value) -> Expr:
        expr = self._expr(condition)
        if isinstance(condition, Op) and expr.precedence < ATOM:
            if condition.op is ops.NOT and expr.precedence == PREFIX:
                return self._expr(condition.args[0])
            if condition.op is ops.NE and expr.operator == "!":
                return Expr(expr.operands[0], CONDITIONAL)
            opposite = ops.NEGATED.get(condition.op)
            if opposite and condition.args[0].type.scalar.is_integer:
                left, right = map(self._expr, condition.args)
                return infix(left, spellings.OPERATORS[opposite], right)
        return prefix("!", expr)

    def _if(self, node: ir.If, out: list[_Statement]) -> None:
        holds, fails = self._expr(node.condition), self._negated(node.condition)
        then, otherwise = self._block(node.then), self._block(node.otherwise)
        if not then:
            then, otherwise, holds, fails = otherwise, then, fails, holds
        if then:
            out.append(_Compound(f"if ({holds})", then, otherwise, None if otherwise or then != ["break;"] else fails))

    def _for(self, node: ir.For) -> _Compound:
        start, stop, step = map(self._expr, node.operands)
        self.namer.open_scope()
        index = self._exprs[node.index] = Expr(self.namer.fresh(node.index.name, "k"))
        stride = node.step.value if isinstance(node.step, Const) else 2
        advance = {1: f"{index}++", -1: f"{index}--"}.get(stride) or f"{index} += {step}"
        test = infix(index, "<" if stride > 0 else ">", stop)
        head = f"for ({self._variable(node.index.type, index.text, start)}; {test}; {advance})"
        body = self._block(node.body)
        self.namer.close_scope()
        return _Compound(head, body)

    def _while(self, node: ir.While) -> _Compound:
        body = self._block(node.body)
        if body and isinstance(body[0], _Compound) and body[0].sustaining:
            return _Compound(f"while ({body[0].sustaining})", body[1:])
        return _Compound("while (true)", body)
