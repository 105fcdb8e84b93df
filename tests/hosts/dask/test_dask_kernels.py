import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from dask_helpers import assert_same, nothing_computed, of_unknown_size
from forcing import forcing

import lanewise as lw
from lanewise._devices.cpu.parallel import threads
from lanewise._hosts.dask import serialization

FACTOR = 2


@lw.kernel("(n)->(),(n-1),()")
def summary(x, steps, *, scale=1.0):
    best = 0
    for i in range(1, len(x)):
        steps[i - 1] = (x[i] - x[i - 1]) * scale
        if x[i] > x[best]:
            best = i
    return best, x[best] > 0


@lw.kernel("()->()")
def scaled(x):
    return x * FACTOR


@lw.kernel("(n),()->()")
def pick(x, i):
    if x[0] < 0:
        raise ValueError("negative")
    return x[i]


def test_several_outputs_come_from_one_pass_over_the_blocks():
    x, seen = np.random.default_rng(0).normal(size=(7, 4)).astype("float32"), []
    lazy = da.from_array(x, (3, 4)).map_blocks(lambda b: seen.append(b) or b, meta=x[:0, :0])
    with nothing_computed():
        results = summary(lazy, scale=0.5)
    assert [result.chunks for result in results] == [((3, 3, 1),), ((3, 3, 1), (3,)), ((3, 3, 1),)]
    dask.compute(results)
    assert len(seen) == 3
    for result, expected in zip(results, summary(x, scale=0.5), strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize("wrap", [lambda x: da.from_array(x, 2), lambda x: da.from_array(x[0], 2)])
def test_several_outputs_with_a_cut_core_axis_and_with_no_batch(wrap):
    lazy = wrap(np.arange(12, dtype="float32").reshape(3, 4))
    for result, expected in zip(summary(lazy), summary(lazy.compute()), strict=True):
        assert_same(result, expected)


def test_a_global_is_read_at_the_call_not_when_the_result_is_computed(monkeypatch):
    x = da.full(4, 10.0, chunks=2)
    before = scaled(x)
    monkeypatch.setitem(globals(), "FACTOR", 3)
    after = scaled(x)
    monkeypatch.setitem(globals(), "FACTOR", 4)
    assert_same(da.stack([before, after]), np.repeat([[20.0], [30.0]], 4, axis=1))


def test_a_kernel_that_cannot_compile_is_refused_at_the_call():
    @lw.kernel("(n)->()")
    def listed(x):
        return [x[0]]

    with nothing_computed(), pytest.raises(lw.KernelError, match=r"return \[x\[0\]\]"):
        listed(da.ones((4, 3)))


def test_errors_name_the_item_in_the_whole_array():
    x, places = np.ones((6, 4, 3)), np.zeros((6, 4), int)
    places[5, 3] = 3
    with pytest.raises(IndexError, match=r"in item \(5, 3\)"):
        pick(da.from_array(x, 2), da.from_array(places, 3)).compute()
    x[4, 1] = -1
    for lazy in (da.from_array(x, 3), of_unknown_size(x, (1, 2, 3))):
        with pytest.raises(ValueError, match=r"negative\nraised .* in item \(4, 1\)"):
            pick(lazy, 0).compute(scheduler="sync")
    with pytest.raises(ValueError, match=r"in item \(0, 1\)"):
        pick(x[4:], 0)


def test_a_kernel_that_arrives_many_times_is_opened_once(monkeypatch):
    sent = pickle.dumps(serialization.serialize(scaled._callee.current()))
    monkeypatch.setattr(serialization, "_loaded", {})
    first = pickle.loads(sent).load()
    assert first is not scaled._callee.current()
    assert pickle.loads(sent).load() is first


def test_a_backward_function_stays_at_home():
    class Unpicklable:
        def __reduce__(self):
            raise AssertionError("it was pickled")

        def __call__(self, inputs, outputs, gradients):
            return gradients

    kernel = lw.kernel("()->()")(scaled.__wrapped__)
    kernel.register_backward(Unpicklable())
    assert_same(kernel(da.ones(2, chunks=1)), np.full(2, 2.0))


def test_a_task_starts_no_threads_and_leaves_the_callers_setting_alone(monkeypatch):
    x, pool = np.ones((2**22, 3), "float32"), threads._Pool()
    monkeypatch.setattr(threads, "_pool", pool)
    with forcing(threads=2):
        lw.length(da.from_array(x, -1, name=False)).compute(scheduler="sync")
        assert pool.size == 0
        lw.length(x)
        assert pool.size == 1


def test_reference_takes_dask_arrays_and_source_says_that_it_does_not():
    x = da.arange(4.0, chunks=2)
    assert_same(scaled.reference(x), np.arange(4.0) * 2)
    with pytest.raises(TypeError, match="pass one of its blocks"):
        scaled.source("llvm", x)
