"""What one kernel may do and still have a true derivative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.autodiff.calculus import check, check_both_modes, differences, variable


def test_variable_carried_through_a_long_loop(ti):
    at, counts = [0.3, 0.7, 1.2, 0.5], [0, 1, 40, 700]
    x, loss, steps = variable(ti, at), variable(ti, 0), ti.field(ti.i32, 4)
    steps.from_numpy(np.array(counts, np.int32))

    @ti.kernel
    def drift():
        for i in x:
            y = x[i]
            for _ in range(steps[i]):
                y += 0.002 * ti.cos(y) * x[i]
            loss[None] += y * y

    def model(xs):
        ys = xs.copy()
        for step in range(700):
            ys += 0.002 * np.cos(ys) * xs * (step < np.array(counts))
        return np.sum(ys**2)

    check_both_modes(ti, drift, loss, x, model, at)


def test_while_break_continue_and_early_return(ti):
    at = [2.0, 9.0, 0.3, -1.0]
    x, loss = variable(ti, at), variable(ti, 0)

    @ti.func
    def root(square):
        guess = 1.0
        while True:
            if ti.abs(guess * guess - square) < 1e-5 * square:
                return guess
            guess = (guess + square / guess) / 2
        return 0.0

    @ti.kernel
    def roots():
        for i in x:
            if x[i] < 0:
                continue
            for k in range(9):
                if k == 2:
                    break
                loss[None] += root(x[i])

    check_both_modes(ti, roots, loss, x, lambda v: 2 * np.sqrt(v[v > 0]).sum(), at)


def test_variables_shared_between_loops(ti):
    at = [0.6, -1.2, 2.0]
    x, loss = variable(ti, at), variable(ti, 0)

    @ti.kernel
    def energy():
        total = ti.sin(x[0])
        for i in x:
            total += x[i] ** 2
        total = total * total
        more = 0.0
        for i in x:
            more += total * x[i]
        loss[None] = more

    def model(v):
        return (np.sin(v[0]) + np.sum(v**2)) ** 2 * v.sum()

    check_both_modes(ti, energy, loss, x, model, at)
    ti.ad.clear_all_gradients()
    loss.grad[None] = 1
    energy.grad()
    check(loss, x, model, at)


def test_elements_overwritten_in_a_serial_loop_of_unknown_length(ti):
    at = np.linspace(0.5, 1.5, 40)
    x, loss, count = variable(ti, at), variable(ti, 0), ti.field(ti.i32, ())
    count[None] = 39

    @ti.kernel
    def sweep():
        ti.loop_config(serialize=True)
        for i in range(count[None]):
            x[i + 1] = ti.sin(x[i + 1] * x[i]) + 0.5
        loss[None] = x[39] + x[3]

    def model(v):
        v = v.copy()
        for i in range(39):
            v[i + 1] = np.sin(v[i + 1] * v[i]) + 0.5
        return v[39] + v[3]

    check_both_modes(ti, sweep, loss, x, model, at)


def test_the_winner_of_an_atomic_extreme_gets_the_gradient_once(ti):
    at = [0.5, 3.0, -2.0, 3.0]
    x, ends, loss = variable(ti, at), variable(ti, [100, -100]), variable(ti, 0)

    @ti.kernel
    def spread():
        for i in x:
            ti.atomic_min(ends[0], x[i] ** 3)
            ti.atomic_max(ends[1], 2 * x[i])
        loss[None] = ends[1] - ends[0]

    with ti.ad.Tape(loss):
        spread()
    for _ in ("by the tape", "by kernel.grad"):
        gradient = x.grad.to_numpy()
        assert gradient[[0, 2]].tolist() == [0, -12] and sorted(gradient[[1, 3]]) == [0, 2]
        ti.ad.clear_all_gradients()
        loss.grad[None] = 1
        spread.grad()


def test_slots_handed_out_by_an_atomic(ti):
    at = np.linspace(-1, 1, 300)
    x, kept, loss, count = variable(ti, at), variable(ti, 0 * at), variable(ti, 0), ti.field(ti.i32, ())

    @ti.kernel
    def compact():
        for i in x:
            if x[i] > 0:
                kept[ti.atomic_add(count[None], 1)] = x[i] * i
        for i in range(count[None]):
            loss[None] += kept[i] ** 2

    with ti.ad.Tape(loss):
        compact()
    assert_allclose(x.grad.to_numpy(), 2 * np.maximum(at, 0) * np.arange(300) ** 2, 1e-5)
    with pytest.raises(NotImplementedError, match=r"test_kernels.py:\d+: the gradient needs what this atomic"):
        compact.grad()


def test_threads_that_store_one_value_share_one_gradient(ti):
    x, loss = variable(ti, 3), variable(ti, 0)

    @ti.kernel
    def same():
        for _ in range(500):
            loss[None] = x[None] ** 2

    with ti.ad.Tape(loss):
        same()
    assert x.grad[None] == 6


def test_random_numbers_are_those_of_the_call(ti):
    x, drawn, loss = variable(ti, np.ones(50)), variable(ti, np.zeros((2, 50))), variable(ti, 0)

    @ti.kernel
    def noisy(t: int):
        for i in x:
            drawn[t, i] = ti.random() * x[i]
            loss[None] += drawn[t, i]

    with ti.ad.Tape(loss):
        noisy(0)
        noisy(1)
    assert_allclose(x.grad.to_numpy(), drawn.to_numpy().sum(0), 1e-6)
    noisy(0)
    noisy(1)
    ti.ad.clear_all_gradients()
    loss.grad[None] = 1
    noisy.grad(1)
    noisy.grad(0)
    assert_allclose(x.grad.to_numpy(), drawn.to_numpy().sum(0), 1e-6)
    noisy(0)
    noisy(0)
    noisy.grad(0)
    with pytest.raises(RuntimeError, match="no telling which call"):
        noisy.grad(0)


def test_a_branch_not_taken_adds_no_nan(ti):
    at = [-1.0, 0.0, 4.0]
    x, spare, loss = variable(ti, at), variable(ti, at), variable(ti, 0)

    @ti.kernel
    def guarded():
        for i in x:
            entropy = x[i] * ti.log(x[i])
            spare[i] = 1 / ti.sqrt(x[i])
            loss[None] += ti.select(x[i] > 0, ti.sqrt(x[i]), 0) + (1 / x[i] if x[i] > 0 else x[i])
            if x[i] > 0:
                loss[None] += entropy

    with ti.ad.Tape(loss):
        guarded()
    assert_allclose(x.grad.to_numpy(), [1, 1, 0.25 - 1 / 16 + np.log(4) + 1], 1e-5)


def test_lengths_at_zero(ti):
    at = [[0, 0], [3, -4]]
    v, loss = variable(ti, at, rank=1), variable(ti, 0)

    @ti.kernel
    def energy():
        for i in v:
            loss[None] += v[i].norm() ** 2 + ti.sqrt(v[i].x ** 2 + v[i].y ** 2) + v[i].outer_product(v[i]).norm()

    check_both_modes(ti, energy, loss, v, lambda a: 2 * np.sum(a**2) + np.linalg.norm(a, axis=1).sum(), at)


def _matrices(n):
    general = np.eye(n) + 0.4 * np.random.default_rng(n).standard_normal((n, n))
    return np.array([general, np.eye(n), 2 * np.eye(n), np.diag([1.5, 1.5, 0.5][-n:])], np.float32)


@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.parametrize("use", ["whole", "rotation", "logarithm", "eigen", "solve"])
def test_decompositions_hold_at_equal_values(ti, n, use):
    at, weights = _matrices(n), np.arange(n * n).reshape(n, n) / n - 1
    a, loss = variable(ti, at, rank=2), variable(ti, 0)

    @ti.kernel
    def energy():
        for i in a:
            out = a[i]
            if ti.static(use == "whole"):
                u, s, v = ti.svd(a[i])
                out = u @ s @ v.transpose()
            elif ti.static(use == "rotation"):
                r, p = ti.polar_decompose(a[i])
                out = r + 2 * p
            elif ti.static(use == "logarithm"):
                u, s, v = ti.svd(a[i])
                for k in ti.static(range(n)):
                    s[k, k] = ti.log(s[k, k])
                out = u @ s @ v.transpose()
            elif ti.static(use == "eigen"):
                values, q = ti.sym_eig(a[i] @ a[i].transpose())
                roots = ti.Matrix([[ti.sqrt(values[j]) * (j == k) for j in range(n)] for k in range(n)])
                out = q @ roots @ q.transpose()
            else:
                out = ti.solve(a[i], a[i][0, :]).outer_product(a[i][:, 1])
            loss[None] += (out * ti.Matrix(weights.tolist())).sum()

    def term(m):
        u, s, vt = np.linalg.svd(m)
        return {
            "whole": m,
            "rotation": u @ vt + 2 * vt.T * s @ vt,
            "logarithm": u * np.log(s) @ vt,
            "eigen": u * s @ u.T,
            "solve": np.outer(np.linalg.solve(m, m[0]), m[:, 1]),
        }[use]

    atol = 3e-3 if use in ("logarithm", "eigen") else 1e-4
    check_both_modes(ti, energy, loss, a, lambda ms: sum(np.sum(term(m) * weights) for m in ms), at, atol)


@pytest.mark.parametrize("n", [2, 3])
def test_svd_of_zero(ti, n):
    a, loss = variable(ti, np.zeros((n, n)), rank=2), variable(ti, 0)

    @ti.kernel
    def rebuild():
        u, s, v = ti.svd(a[None])
        loss[None] = (u @ s @ v.transpose())[0, 1]

    check_both_modes(ti, rebuild, loss, a, lambda m: m[0, 1], np.zeros((n, n)))


def test_stop_grad_holds_for_its_block(ti):
    x, loss = variable(ti, [2, 3]), variable(ti, 0)

    @ti.kernel
    def energy():
        for i in x:
            ti.stop_grad(x)
            loss[None] += x[i] ** 3
        for i in x:
            loss[None] += x[i] ** 2

    with ti.ad.Tape(loss):
        energy()
    assert loss[None] == 48 and x.grad.to_numpy().tolist() == [4, 6]


@pytest.mark.filterwarnings("ignore::glisk.OutOfBoundsWarning")
def test_a_bad_read_has_no_gradient(ti):
    x, loss = variable(ti, [1, 2, 3]), variable(ti, 0)

    @ti.kernel
    def energy():
        for i in x:
            loss[None] += x[i] * x[i + 1]

    with ti.ad.Tape(loss):
        energy()
    assert x.grad.to_numpy().tolist() == [2, 4, 2]


def test_struct_members_methods_and_lazy_gradients(ti):
    @ti.data_oriented
    class Gas:
        def __init__(self):
            self.atoms = ti.Struct.field({"v": ti.math.vec2, "mass": float, "kind": int})
            self.energy = ti.field(float)
            ti.root.dense(ti.i, 2).place(self.atoms)
            ti.root.place(self.energy)
            ti.root.lazy_grad()

        @ti.kernel
        def add_up(self):
            for i in self.atoms:
                atom = self.atoms[i]
                self.energy[None] += atom.mass * atom.v.norm_sqr() / 2

    gas = Gas()
    gas.atoms.v.fill([3, 4])
    gas.atoms.mass.fill(2)
    gas.energy.grad[None] = 1
    gas.add_up.grad()
    assert gas.atoms.grad[1].mass == 12.5 and gas.atoms.v.grad[0].to_list() == [6, 8]


def test_ndarrays_and_their_gradients_as_arguments(ti):
    at, seeds = np.array([1.0, -2.0, 0.5], np.float32), np.array([1, 2, 3, 4], np.float32)
    weights, out = ti.ndarray(ti.f32, 3, needs_grad=True), ti.ndarray(ti.f32, 4, needs_grad=True)

    @ti.kernel
    def spread(out: ti.types.ndarray(), weights: ti.types.ndarray()):
        for i in out:
            for j in weights:
                out[i] += (i + 1) * weights[j] ** 2

    @ti.kernel
    def descend(weights: ti.types.ndarray()):
        for j in weights:
            weights[j] -= weights.grad[j]

    weights.from_numpy(at)
    out.grad.from_numpy(seeds)
    spread.grad(out, weights)
    descend(weights)
    slope = differences(lambda w: seeds @ np.arange(1, 5) * (w**2).sum(), at)
    assert_allclose(weights.to_numpy(), at - slope, rtol=1e-4)


def test_kernel_grad_refuses_a_value_that_is_gone(ti):
    x, shift = variable(ti, [1, 2, 3, 4]), ti.field(int, ())

    @ti.kernel
    def square():
        for i in range(2):
            x[i + shift[None]] = x[i] ** 2

    shift[None] = 2
    x.grad.fill(1)
    square.grad()
    assert x.grad.to_numpy().tolist() == [3, 5, 0, 0]
    shift[None] = 0
    with pytest.raises(AssertionError, match=r"test_kernels.py:\d+: this overwrites an element of `x`"):
        square.grad()
        ti.sync()


def test_kernel_grad_passes_through_a_field_without_a_gradient(ti):
    x, between, loss = variable(ti, [2, 3]), variable(ti, [0, 0], needs_grad=False), variable(ti, 0)

    @ti.kernel
    def energy():
        for i in x:
            between[i] = x[i] ** 2
        for i in x:
            loss[None] += between[i] * between[1 - i]

    energy()
    loss.grad[None] = 1
    energy.grad()
    energy.grad()
    assert x.grad.to_numpy().tolist() == [144, 96]


def test_what_has_no_derivative_is_refused_by_line(ti):
    x, loss = variable(ti, [2, 3]), variable(ti, 1)

    @ti.kernel
    def running():
        for i in x:
            x[i] = ti.atomic_add(loss[None], x[i])

    @ti.kernel
    def product():
        for i in x:
            ti.atomic_mul(loss[None], x[i])

    for kernel, cause in ((running, "what an atomic returns"), (product, "a product that many threads")):
        with pytest.raises(NotImplementedError, match=rf"test_kernels.py:\d+: {cause}"), ti.ad.Tape(loss):
            kernel()


def test_double_precision(ti, init_options):
    ti.init(**init_options, default_fp=ti.f64)
    if not ti.device_info().capabilities.float64:
        pytest.skip("no f64 here")
    x, loss = variable(ti, [0.5, 1.5, 2.5]), variable(ti, 0)

    @ti.kernel
    def energy():
        for i in x:
            loss[None] += ti.exp(x[i]) * x[(i + 1) % 3]

    with ti.ad.Tape(loss):
        energy()
    at = x.to_numpy()
    assert_allclose(x.grad.to_numpy(), np.exp(at) * np.roll(at, -1) + np.roll(np.exp(at), 1), 1e-13)


def test_a_while_loop_inside_a_branch_ends_in_every_copy(ti):
    at = [0.5, 1.5]
    x, loss = variable(ti, at), variable(ti, 0)

    @ti.kernel
    def cube():
        for i in x:
            y = x[i]
            if i >= 0:
                count = 0
                while count < 2:
                    count += 1
                    y *= x[i]
            loss[None] += ti.sin(y)

    check_both_modes(ti, cube, loss, x, lambda v: np.sin(v**3).sum(), at)
