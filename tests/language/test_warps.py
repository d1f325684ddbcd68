"""`ti.simt.warp`, `subgroup` and `grid`: through shared memory, and on the Metal device's own subgroups."""

import numpy as np
import pytest

import glisk
from glisk.runtime import session
from glisk.simt import subgroup, warp

FULL = 0xFFFFFFFF
# Two groups, the second of which ends part of the way through a warp.
VALUES = np.random.default_rng(0).integers(1, 9, 112).astype(np.int32)


@pytest.fixture(params=["default", "metal"])
def ti(request):
    if request.param == "metal":
        request.getfixturevalue("on_metal")
    glisk.init()
    return glisk


def run(kernel, columns, values=VALUES):
    out = np.full((len(values), columns), -1, values.dtype)
    kernel(values, out)
    return out


def company(i, among):
    """The threads of `i`'s warp for which `among` holds."""
    return [k for k in range(i & -32, min((i & -32) + 32, len(VALUES))) if among(k)]


def bits(threads):
    return int(np.uint32(sum(1 << k % 32 for k in threads)).astype(np.int32))


def test_shuffles(ti):
    @ti.kernel
    def trade(x: ti.types.ndarray(), out: ti.types.ndarray()):
        ti.loop_config(block_dim=64)
        for i in x:
            out[i, 0] = warp.shfl_sync_i32(FULL, x[i], 32 + 5)
            out[i, 1] = warp.shfl_up_i32(FULL, x[i], 3)
            out[i, 2] = int(2 * warp.shfl_down_f32(FULL, x[i] / 2, 7))
            out[i, 3] = warp.shfl_xor_i32(FULL, x[i], 9)
            out[i, 4] = ti.i32(subgroup.shuffle(ti.Vector([0, ti.i64(x[i]) << 30]), 31 - i % 32).y >> 30)

    x, i = VALUES[:96], np.arange(96)
    sources = [(i & -32) + 5, np.where(i % 32 < 3, i, i - 3), np.where(i % 32 > 24, i, i + 7), i ^ 9, i ^ 31]
    assert np.array_equal(run(trade, 5, x), x[np.transpose(sources)])


def test_votes_count_only_the_lanes_that_are_there(ti):
    @ti.kernel
    def vote(x: ti.types.ndarray(), out: ti.types.ndarray()):
        ti.loop_config(block_dim=64)
        for i in x:
            if x[i] == 8:
                continue
            if x[i] > 2:
                mask = warp.active_mask()
                out[i, 0], out[i, 1] = mask, warp.ballot(x[i] % 2)
                out[i, 2] = warp.all_nonzero(mask, i != 33)
                out[i, 3] = warp.any_nonzero(mask & 1 << 4, 60 // (x[i] - 2))
                out[i, 4], out[i, 5] = warp.unique(mask, i > 40), warp.match_any(mask, x[i])
                out[i, 6], out[i, 7] = warp.match_all(mask, i // 48), subgroup.elect()

    found = run(vote, 8)
    for i, own in enumerate(VALUES):
        here = company(i, lambda k: 2 < VALUES[k] < 8)
        expected = [
            bits(here), bits(k for k in here if VALUES[k] % 2), 33 not in here, any(k % 32 == 4 for k in here),
            len({k > 40 for k in here}) == 1, bits(k for k in here if VALUES[k] == own),
            bits(here) * (len({k // 48 for k in here}) == 1), i == here[0],
        ]  # fmt: skip
        assert found[i].tolist() == (expected if i in here else [-1] * 8)


def test_reductions_and_scans_in_a_loop_that_lanes_leave_in_turn(ti):
    @ti.kernel
    def fold(x: ti.types.ndarray(), out: ti.types.ndarray()):
        ti.loop_config(block_dim=64)
        for i in x:
            for turn in range(x[i]):
                if turn == 6:
                    break
                out[i, 0] = subgroup.reduce_add(x[i])
                out[i, 1] = subgroup.inclusive_xor(x[i])
                out[i, 2] = subgroup.exclusive_min(x[i])

    found = run(fold, 3)
    for i, own in enumerate(VALUES):
        here = np.array(company(i, lambda k: VALUES[k] >= min(own, 6)))  # noqa: B023
        before = min(VALUES[here[here < i]], default=2**31 - 1)
        assert found[i].tolist() == [VALUES[here].sum(), np.bitwise_xor.reduce(VALUES[here[here <= i]]), before]


def test_a_loop_of_two_axes_whose_length_is_in_memory(ti):
    @ti.kernel
    def number(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i, j in ti.ndrange((1, x[0]), x.shape[0] // 16):
            out[7 * i + j, 0] = subgroup.reduce_max(7 * i + j)

    x = np.full(112, 8, np.int32)
    assert run(number, 1, x)[:, 0].tolist() == [-1] * 7 + [38] * 32 + [55] * 17 + [-1] * 56


def test_a_warp_sees_its_own_writes_after_sync(ti):
    @ti.kernel
    def reverse(x: ti.types.ndarray(), out: ti.types.ndarray()):
        ti.loop_config(block_dim=64)
        for i in x:
            shared = ti.simt.block.SharedArray(32, ti.i32)
            if i % 64 >= 32:
                shared[subgroup.invocation_id()] = x[i]
                warp.sync(FULL)
                out[i, 0] = shared[subgroup.group_size() - 1 - i % 32]

    assert run(reverse, 1, VALUES[:96])[:, 0].tolist() == [-1] * 32 + VALUES[63:31:-1].tolist() + [-1] * 32


def test_a_derivative_through_a_shuffle_is_refused(ti):
    x, loss = ti.field(ti.f32, 4, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)

    @ti.kernel
    def weigh():
        for i in x:
            loss[None] += i * subgroup.shuffle_up(x[i], 1)

    with pytest.raises(NotImplementedError, match="derivative"), ti.ad.Tape(loss):
        weigh()


def test_f64_keeps_its_digits():
    glisk.init()
    if not glisk.device_info().capabilities.float64:
        pytest.skip("the device has no f64")

    @glisk.kernel
    def rotate(x: glisk.types.ndarray(), out: glisk.types.ndarray()):
        for i in x:
            out[i, 0] = subgroup.shuffle(x[i], i + 1)

    assert np.array_equal(run(rotate, 1, VALUES[:32] / 7)[:, 0], np.roll(VALUES[:32] / 7, -1))


def test_the_last_thread_to_pass_a_fence_sees_every_write(ti):
    arrived = ti.field(ti.i32, ())

    @ti.kernel
    def total(x: ti.types.ndarray(), out: ti.types.ndarray()):
        ti.loop_config(block_dim=32)
        for i in x:
            out[i, 0] = x[i]
            ti.simt.grid.memfence()
            if ti.atomic_add(arrived[None], 1) == x.shape[0] - 1:
                for k in range(x.shape[0]):
                    out[0, 1] += out[k, 0]

    if session.current().device.target.language.name == "glsl":
        assert run(total, 2)[0, 1] == VALUES.sum() - 1
    else:
        with pytest.raises(NotImplementedError, match="`ti.simt.grid.memfence`"):
            run(total, 2)
