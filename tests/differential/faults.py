"""Faults to plant in the passes, each in place of a safety condition. The generator must catch every one."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from glisk.transpiler import ir
from glisk.transpiler.analysis import access, ranges
from glisk.transpiler.ir import ops
from glisk.transpiler.optimise import dead_code, forward, hoist
from glisk.transpiler.schedule import batch, merge, transpose, vectorise


def always(result):
    return lambda *_: result


def _arrays_never_change(root, loop, stays_put=hoist.stays_put):
    return isinstance(root, ir.Array) or stays_put(root, loop)


def _elements_never_coincide(found, varying):
    elements = list(dict.fromkeys(each.place.whole for each in found))
    return elements if all(varying.isdisjoint(each.operands) for each in elements) else None


def _every_atomic_adds(found, used):
    return access.accumulation(found, used) and ops.ADD


def _stores_are_never_skipped(array, found, grid, is_streamed=vectorise.is_streamed):
    return is_streamed(array, found, replace(grid, body=tuple(ir.walk(grid.body))))


def _last_index_is_ignored(place, target_key=merge.target_key):
    return target_key(place._replace(indices=place.indices[:-1]))


def _nothing_is_written(loop, _, room, fetchable=batch.fetchable):
    return fetchable(loop, set(), room)


def _loops_read_nothing(node, observers=dead_code.observers):
    seen = observers(node)
    return [root for root in seen if not isinstance(root, ir.Array)] if node.blocks and seen else seen


def _forwarding_ignores_guards(self, node, emit=forward.Forwarder.emit):
    if isinstance(node, ir.Load) and self._recall(node.place) is not None:
        node = replace(node, place=node.place._replace(guard=None))
    return emit(self, node)


def _every_target_exists(*fields, row=transpose.Row):
    return row(*fields[:-1], guarded=False)


def _but(module, **changes):
    """A module, as one pass is to see it."""
    return SimpleNamespace(**vars(module) | changes)


# Name -> (what is replaced, its replacement).
FAULTS = {
    "forward_past_store": ("optimise.forward.survives_store", always(True)),
    "forward_past_loop": ("optimise.forward.clobbered_roots", always(())),
    "hoist": ("optimise.hoist.stays_put", _arrays_never_change),
    "cache": ("optimise.cache.distinct_elements", _elements_never_coincide),
    "demote": ("analysis.access.one_thread_each", always(True)),
    "fuse": ("optimise.fuse.independent", always(True)),
    "reduce": ("schedule.reduce.only_accumulated", always(True)),
    "privatise": ("schedule.privatise.accumulation", _every_atomic_adds),
    "tile": ("schedule.sweeps.can_be_shadowed", always(True)),
    "split": ("schedule.sweeps.accumulating_op", always(ops.ADD)),
    "merge": ("schedule.merge.target_key", _last_index_is_ignored),
    "vectorise": ("schedule.vectorise.is_streamed", _stores_are_never_skipped),
    "search": ("schedule.searches.Search.is_strict", False),
    "batch": ("schedule.batch.fetchable", _nothing_is_written),
    "dead_store": ("optimise.dead_code.observers", _loops_read_nothing),
    "coarsen": ("schedule.coarsen.access", _but(access, effects=always(SimpleNamespace(jumps=False)))),
    "shape": ("schedule.shape.ops", _but(ops, GE=ops.GT)),
    "transpose": ("schedule.transpose.Row", _every_target_exists),
    "range": ("analysis.ranges._ORDERINGS", ranges._ORDERINGS | {ops.LE: ranges._ORDERINGS[ops.LT]}),
    "guard": ("optimise.forward.Forwarder.emit", _forwarding_ignores_guards),
    "host": ("runtime.launch.kernel.Variant.plan_for", lambda variant, _: variant.plan),
}


def planted(name):
    target, replacement = FAULTS[name]
    return mock.patch(f"glisk.{'' if target.startswith('runtime') else 'transpiler.'}{target}", replacement)
