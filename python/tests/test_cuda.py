"""CUDA tensors, on the stand-in driver. Its work runs only when something waits for it."""

import ctypes
import os
from ctypes import byref, c_size_t, c_void_p
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from capsules import Producer, sizes
from numpy.testing import assert_array_equal

import tilefeed

LIBRARY = os.environ.get("TILEFEED_TEST_STAND_IN")
pytestmark = pytest.mark.skipif(not LIBRARY, reason="TILEFEED_TEST_STAND_IN names no library")

CODES = {"int32": 0, "int64": 0, "uint8": 1, "float16": 2, "float32": 2, "bfloat16": 4}
IDS = np.array([7, 1500, 7])


class Engine:
    """A program with the primary context of the second device, and a stream."""

    def __init__(self):
        self.driver, self.tensors = ctypes.CDLL(LIBRARY), []
        self.driver.standInViolations.restype = ctypes.c_char_p
        self.driver.standInSet(b"DEVICES", ctypes.c_longlong(2))
        self.call("cuInit", 0)
        self.call("cuCtxPushCurrent_v2", self.make("cuDevicePrimaryCtxRetain", 1))
        self.stream = self.make("cuStreamCreate", 1).value

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0, name

    def make(self, name, *arguments):
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        return handle

    def tensor(self, values, **fields):
        """A tensor, and a view of the heap memory that stands in for the device's."""
        address = self.make("cuMemAlloc_v2", c_size_t(values.nbytes + 1)).value
        memory = (ctypes.c_char * values.nbytes).from_address(address)
        view = np.frombuffer(memory, values.dtype).reshape(values.shape)
        view[...] = values
        kind = dict(code=CODES[values.dtype.name], bits=8 * values.itemsize)
        tensor = Producer(address, values.shape, device_type=2, device_id=1, **kind, **fields)
        self.tensors.append(tensor)
        return tensor, view

    def fill(self, tensor, word, count):
        address, stream = c_void_p(tensor.managed.data), c_void_p(self.stream)
        self.call("cuMemsetD32Async", address, word, c_size_t(count), stream)

    def synchronise(self):
        self.call("cuStreamSynchronize", c_void_p(self.stream))


@pytest.fixture(scope="module")
def engine():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEFEED_CUDA_LIBRARY", LIBRARY)
        engine = Engine()
        yield engine
    assert not engine.driver.standInViolations()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.uint8])
def test_rows_are_queued_on_the_callers_stream(engine, table, rows, dtype):
    expected = rows[IDS].view(dtype) if dtype == np.uint8 else rows[IDS].astype(dtype)
    # The first call opens the context, which may wait.
    table.lookup(IDS, out=engine.tensor(expected)[0])
    out, memory = engine.tensor(np.zeros_like(expected))
    engine.fill(out, 1, expected.nbytes // 4)
    assert table.lookup(IDS, out=out, stream=engine.stream) is out
    assert out.streams == [engine.stream]
    assert not memory.any(), "the call waited for the stream"
    engine.synchronise()
    assert_array_equal(memory, expected)


def test_inputs_are_read_after_the_streams_earlier_work(engine, table, rows):
    ids, _ = engine.tensor(np.zeros(2, np.int32))
    offsets, _ = engine.tensor(np.array([0, 2]))
    weights, _ = engine.tensor(np.array([1, 3], np.float16))
    out, memory = engine.tensor(np.zeros((1, table.width), np.float32))
    engine.fill(ids, 9, 2)
    stream = SimpleNamespace(cuda_stream=engine.stream)
    table.submit(ids, offsets, weights=weights, stream=stream).wait(out, stream=stream)
    engine.synchronise()
    np.testing.assert_allclose(memory, 4 * rows[[9]], rtol=1e-6)


def test_with_no_stream_the_call_waits(engine, table, rows):
    out, memory = engine.tensor(np.zeros_like(rows[IDS]))
    table.lookup(engine.tensor(IDS)[0], out=out)
    assert out.streams == [1]
    assert_array_equal(memory, rows[IDS])
    table.lookup(engine.tensor(IDS[:0])[0], out=engine.tensor(rows[:0])[0])


def test_a_lookup_in_a_capture_is_refused(engine, table, rows):
    (out, _), (ids, _) = engine.tensor(rows[IDS]), engine.tensor(IDS)
    table.lookup(IDS, out=out)
    stream, graph = c_void_p(engine.stream), c_void_p()
    engine.call("cuStreamBeginCapture_v2", stream, 0)
    try:
        for given in [IDS, ids]:
            with pytest.raises(ValueError, match="cannot be captured"):
                table.lookup(given, out=out, stream=engine.stream)
    finally:
        engine.call("cuStreamEndCapture", stream, byref(graph))
        engine.call("cuGraphDestroy", graph)


def test_bad_tensors_are_left_alone(engine, table, rows):
    for kind, ids, fields in [
        (IndexError, [1, 2, -1], {}),
        (ValueError, IDS, dict(flags=1)),
        (ValueError, IDS, dict(strides=sizes([1, 3]))),
    ]:
        out, memory = engine.tensor(np.zeros_like(rows[IDS]), **fields)
        with pytest.raises(kind):
            table.lookup(ids, out=out, stream=engine.stream)
        engine.synchronise()
        assert not memory.any()
    with pytest.raises(ValueError, match="not a CUDA stream"):
        table.lookup(IDS, out=out, stream=-1)


def test_a_search_keeps_to_what_leases_leave(engine, table, rows):
    device, mib = "cuda:1", 1 << 20
    tilefeed.limit_device_memory(device, budget_bytes=4 * mib, reserve_bytes=3 * mib)
    with pytest.raises(MemoryError, match="a lease needs"):
        tilefeed.Lease(device, 2 * mib, priority="high")
    with tilefeed.Lease(device, 4 * mib - (64 << 10)) as lease:
        assert tilefeed.search(table, rows[7], 1, device=device).ids == [7]
        memory = tilefeed.device_memory(device)
        assert memory.model_bytes < memory.peak_bytes <= memory.budget_bytes == 4 * mib
        with pytest.raises(MemoryError, match="short"):
            tilefeed.Lease(device, mib, timeout=0.01)
    lease.release()
    assert tilefeed.device_memory(device).model_bytes == 0
    assert f'tilefeed_device_reserve_bytes{{device="{device}"}} {3 * mib}' in tilefeed.metrics()
    tilefeed.limit_device_memory(device)
    assert tilefeed.device_memory(device).budget_bytes > 4 * mib


def test_bad_limits_and_leases_are_refused(engine):
    with pytest.raises(NotImplementedError, match="cpu has no memory budget"):
        tilefeed.limit_device_memory("cpu", budget_bytes=1)
    with pytest.raises(ValueError, match="cannot reserve 2 bytes"):
        tilefeed.limit_device_memory("cuda:1", budget_bytes=1, reserve_bytes=2)
    for size, options in [(-1, {}), (1, dict(priority="urgent")), (1, dict(timeout=-1))]:
        with pytest.raises(ValueError, match="must be"):
            tilefeed.Lease("cuda:1", size, **options)
