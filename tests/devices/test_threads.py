"""Any thread may call kernels and use arrays."""

import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.devices.programs import ON_DISPLAY, run


def counter(ti):
    count = ti.field(ti.i32, ())

    @ti.kernel
    def mix(value: int):
        count[None] = (count[None] * 3 + value) % 1009

    return count, mix


def test_calls_from_threads_that_take_turns_run_in_order(ti):
    count, mix = counter(ti)
    expected = 0
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for value in range(200):
            if pool := (first, None, None, second, None)[value % 5]:
                pool.submit(mix, value).result()
            else:
                mix(value)
            expected = (expected * 3 + value) % 1009
        assert pickle.loads(second.submit(pickle.dumps, count).result())[None] == expected
    assert count[None] == expected


def test_kernels_that_two_threads_have_run_can_be_dropped(ti):
    with ThreadPoolExecutor(1) as pool:
        for first in range(4):
            ti.init()
            count, mix = counter(ti)
            for turn in range(first, first + 4):
                pool.submit(mix, 1).result() if turn % 2 else mix(1)
            assert count[None] == 1 + 3 + 9 + 27


def test_threads_that_overlap_keep_to_their_own_arrays(ti):
    @ti.kernel
    def add(array: ti.types.ndarray(), by: int):
        for i in array:
            array[i] += by

    def work(by):
        array = ti.ndarray(ti.i32, 300_000)
        array.from_numpy(np.full(300_000, by, np.int32))
        for _ in range(20):
            add(array, by)
        return set(array.to_numpy().tolist())

    work(0)
    with ThreadPoolExecutor(3) as pool:
        others = pool.map(work, (1, 2, 3))
        assert [work(4), *others] == [{84}, {21}, {42}, {63}]


def test_drawing_from_another_thread_is_refused(ti):
    gui = ti.GUI(res=8, show_gui=False)
    with ThreadPoolExecutor(1, "painter") as pool, pytest.raises(ti.DeviceError, match="'painter.*cannot draw"):
        pool.submit(gui.get_image).result()
    assert gui.get_image().shape == (8, 8, 4)


@pytest.mark.skipif(sys.platform != "linux", reason="needs EGL")
@pytest.mark.parametrize("prefix", [(), ON_DISPLAY] if shutil.which("xvfb-run") else [()])
@pytest.mark.parametrize("opener", ["ti.init()", "threads.submit(ti.init).result()"])
def test_whichever_thread_opens_the_device_others_and_process_pools_use_it(tmp_path, opener, prefix):
    program = f"""
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    from multiprocessing import get_context
    import glisk as ti

    @ti.kernel
    def add(array: ti.types.ndarray(), by: int):
        for i in array:
            array[i] += by

    def total(array):
        return int(array.to_numpy().sum())

    if __name__ == "__main__":
        threads = ThreadPoolExecutor(1)
        {opener}
        array = ti.ndarray(ti.i32, 4)
        add(array, 1)
        threads.submit(add, array, 10).result()
        add(array, 100), add(array, 1000)
        with ProcessPoolExecutor(1, get_context("spawn")) as processes:
            print(processes.submit(total, array).result())
    """
    assert run(tmp_path, program, prefix=prefix) == "4444\n"
