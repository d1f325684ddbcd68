"""Random numbers depend on the seed and the program, and not on the passes."""

import numpy as np
import pytest

import glisk as ti


def draws(**options):
    ti.init(**{"random_seed": 1} | options)
    plain, out = ti.field(ti.i32, 64), ti.field(ti.i32, (6, 64))

    @ti.kernel
    def wasteful():
        for i in plain:
            plain[i] = ti.random(ti.i32)
            plain[i] = i

    @ti.kernel
    def run():
        for i in range(64):
            plain[i] = i
        for i in range(64):
            out[0, i] = ti.random(ti.i32)
        for i in range(64):
            out[1, i] = ti.random(ti.i32)
            out[1, i] = ti.random(ti.i32)
        shared = ti.random(ti.i32)
        for i in range(64):
            out[2, i] = shared + i
            for _ in range(200):
                out[3, i] ^= ti.random(ti.i32)
        for i in range(64):
            plain[i] = ti.random(ti.i32)
        for i in range(64):
            plain[i] = 0
            out[4, i] = ti.random(ti.i32)
        ti.loop_config(serialize=True)
        for i in range(64):
            out[5, i] = ti.random(ti.i32)

    wasteful()
    run()
    return out.to_numpy()


@pytest.mark.parametrize(
    "options",
    [{"debug": True}, {"advanced_optimization": False}, {"fast_math": False}]
    + [{"disabled_passes": [name]} for name in ("cse", "forward", "fuse", "hoist", "cache")],
    ids=str,
)
def test_options_leave_them_alone(init_options, options):
    np.testing.assert_array_equal(draws(**init_options, **options), draws(**init_options))


def test_a_gpus_schedule_leaves_them_alone(init_options, request):
    own = draws(**init_options)
    request.getfixturevalue("like_a_gpu")
    np.testing.assert_array_equal(draws(**init_options), own)


def test_each_loop_and_seed_has_its_own(init_options):
    numbers = np.stack([draws(**init_options), draws(random_seed=2, **init_options)])
    assert len(np.unique(numbers)) == numbers.size
