"""Cuts a failing program down, a statement or an operand at a time."""

import ast
import time


def _cuts(node):
    """Makes each cut in turn, and undoes it unless the caller stops there."""
    for name, child in ast.iter_fields(node):
        if isinstance(child, list) and child and isinstance(child[0], ast.stmt):
            for at, statement in reversed(list(enumerate(child))):
                inside = (
                    [statement.body, statement.orelse] if isinstance(statement, ast.If | ast.While | ast.For) else []
                )
                for replacement in [[], *filter(None, inside)]:
                    setattr(node, name, child[:at] + replacement + child[at + 1 :] or [ast.Pass()])
                    yield
            setattr(node, name, child)
    for child in ast.iter_child_nodes(node):
        yield from _cuts(child)


def _operands(node):
    match node:
        case ast.BinOp(left, _, right):
            return [left, right]
        case ast.UnaryOp(_, operand):
            return [operand]
        case ast.BoolOp(_, values) | ast.Call(ast.Attribute(_, "min" | "max" | "abs" | "floor"), values):
            return values
        case ast.IfExp(_, a, b) | ast.Call(ast.Attribute(_, "select"), [_, a, b]):
            return [a, b]
        case ast.Call(ast.Name("int"), [operand]) | ast.Call(ast.Attribute(_, "cast"), [operand, _]):
            return [operand]
    return []


def _simplifications(node):
    for name, child in ast.iter_fields(node):
        for at, part in enumerate(child if isinstance(child, list) else [child]):
            # A bare literal would bring in Python's arithmetic, which never wraps.
            for operand in _operands(part):
                if any(isinstance(inner, ast.Name) for inner in ast.walk(operand)):
                    setattr(node, name, [*child[:at], operand, *child[at + 1 :]] if part is not child else operand)
                    yield
        setattr(node, name, child)
    for child in ast.iter_child_nodes(node):
        yield from _simplifications(child)


def _fewer_parameters(tree):
    """Drops a parameter, along with its argument."""
    for function in [node for node in tree.body if isinstance(node, ast.FunctionDef)]:
        lists = [function.args.args]
        for node in ast.walk(tree):
            match node:
                case ast.Call(ast.Name(function.name), given):
                    lists.append(given)
                case ast.Assign([ast.Name("arguments" | "again")], ast.List(given)) if function.name == "kernel":
                    lists.append(given)
        for at in reversed(range(len(lists[0]))):
            dropped = [items.pop(at) for items in lists]
            yield
            for items, item in zip(lists, dropped, strict=True):
                items.insert(at, item)


def shrink(source, still_fails, seconds):
    """The smallest program found, in about that time, that `still_fails`."""
    deadline, tried, before = time.monotonic() + seconds, {source}, None
    while source != before:
        before = source
        for edits in (_cuts, _fewer_parameters, _simplifications):
            # Edits that failed before a success are unlikely to work straight after it: leave them for the next round.
            skip, progress = 0, True
            while progress:
                tree, progress = ast.parse(source), False
                for count, _ in enumerate(edits(tree)):
                    if time.monotonic() > deadline:
                        return source
                    if count < skip or (candidate := ast.unparse(tree) + "\n") in tried:
                        continue
                    tried.add(candidate)
                    if still_fails(candidate):
                        source, skip, progress = candidate, count, True
                        break
    return source
