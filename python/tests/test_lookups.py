import asyncio
import copy
import json
import pickle
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from capsules import Foreign
from numpy.testing import assert_array_equal
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import save_file

import tilefeed
from tilefeed import Lookup

IDS = np.array([5, 1999, 0, 5, 700, 31])


def same(got, expected):
    assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("io", ["auto", "pread"])
@pytest.mark.parametrize("source", ["npy", "packed"])
def test_indexing_is_numpys(request, rows, source, io):
    table = tilefeed.open(request.getfixturevalue(source), io=io)
    assert (table.shape, table.name, table.codec) == (rows.shape, "items", "f32")
    assert table.store.info().in_place == (source == "npy")
    assert io in ("auto", table.store.info().io)
    unaligned = np.frombuffer(b"\0" + IDS.tobytes(), np.int64, offset=1)
    for ids in (
        *(IDS.astype(dtype) for dtype in ("i2", "i4", "i8", "u2", "u4", "u8", ">i8", "q")),
        *(7, np.int32(7), np.array(7), [], [[1, 2], [3, 4]], range(3), slice(-9, None, 2)),
        *(IDS[::-2], IDS.reshape(2, 3).T, unaligned, np.empty((0, 3), int)),
    ):
        same(table[ids], rows[ids])


def test_dlpack_goes_in_and_out(table, rows):
    for ids in IDS, IDS.astype("i2"), IDS[::2], IDS.reshape(3, 2).T, np.array(3), IDS[:0]:
        out = Foreign(np.full(rows[ids].shape, np.nan, np.float32))
        assert table.lookup(Foreign(ids), out=out) is out
        same(out.array, rows[ids])


def test_arrays_are_not_copied_and_not_kept(table, rows):
    ids, out = np.zeros(100_000, np.int64), np.empty((100_000, table.width), np.float32)
    references = sys.getrefcount(ids), sys.getrefcount(out)
    tracemalloc.start()
    table.lookup(ids, out=out)
    table.lookup(Foreign(ids), out=Foreign(out))
    table.submit(ids).wait(out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < ids.nbytes / 10
    assert (sys.getrefcount(ids), sys.getrefcount(out)) == references


def test_the_output_may_be_the_memory_of_the_ids(table, rows):
    out = np.zeros((len(IDS), table.width), np.float32)
    ids = out.reshape(-1).view(np.int64)[: len(IDS)]
    ids[:] = IDS
    same(table.lookup(ids, out=out), rows[IDS])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_empty_bags_clear_a_dirty_buffer(tmp_path, mode):
    tilefeed.pack([[1], [2]], tmp_path / "t")
    table, out = tilefeed.open(tmp_path / "t"), np.full((4, 1), np.nan, np.float32)
    assert table.lookup([0, 1], [0, 1, 1, 2, 2], mode=mode, out=out).tolist() == [
        [1],
        [0],
        [2],
        [0],
    ]
    assert table.lookup([], [], mode=mode).shape == table.lookup([], [0]).shape == (0, 1)


def test_pooling(table, rows):
    a, b, c = rows[[1, 2, 3]]
    same(table.lookup([1, 2, 3], [0, 2, 3]), np.stack([a + b, c]))
    same(table.lookup([1, 2, 3], [0, 2], include_last_offset=False), np.stack([a + b, c]))
    same(table.lookup([[1, 2], [3, 3]], mode="max"), np.stack([np.maximum(a, b), c]))
    same(table.lookup([1, 2], mode="sum", weights=[2, -0.5]), 2 * a - b / 2)
    same(table.lookup([1, 1999, 2], mode="mean", padding_id=-1), (a + b) / 2)
    same(table.lookup([1, 2], padding_id=2), np.stack([a, np.zeros_like(b)]))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_result_types(table, rows, dtype):
    expected = rows[IDS].astype(dtype)
    same(table.lookup(IDS, dtype=dtype), expected)
    same(table.lookup(IDS, dtype=np.dtype(dtype).name), expected)
    same(table.lookup(IDS, out=np.empty_like(expected)), expected)
    same(table.submit(IDS).wait(dtype=dtype), expected)


def test_stored_bytes(table, rows):
    same(table.lookup(IDS, dtype="stored"), rows[IDS].view(np.uint8))


def test_a_checkpoint_of_several_tables(tmp_path, rows):
    users = rows[:50, :8].astype(np.float16)
    save_file({"items.weight": rows.copy(), "users.weight": users}, tmp_path / "m.safetensors")
    same(tilefeed.open(tmp_path, "users")[[49]], users[[49]].astype(np.float32))
    with pytest.raises(ValueError, match="one must be named"):
        tilefeed.open(tmp_path)
    with pytest.raises(KeyError, match="no table .*shops"):
        tilefeed.open(tmp_path, "shops")

    store = tilefeed.open_store(tmp_path)
    assert list(store) == ["items.weight", "users.weight"] and "shops" not in store
    batch = [Lookup("users.weight", [[3], [4]]), Lookup(store["items.weight"], [1, 2], [0, 2])]
    expected = [users[[[3], [4]]].astype(np.float32), rows[[1]] + rows[[2]]]
    for results in store.lookup(batch), store.submit(batch).wait():
        for got, wanted in zip(results, expected, strict=True):
            same(got, wanted)
    flat = np.concatenate([it.ravel() for it in expected])
    same(store.lookup(batch, out=np.empty_like(flat)), flat)
    same(store.lookup(batch[:1], dtype="stored")[0], users[[[3], [4]]].view(np.uint8))
    assert store.stats().batches == 4
    assert store.lookup([]) == []
    with pytest.raises(ValueError, match="another open store"):
        store.lookup([Lookup(tilefeed.open(tmp_path, "users"), [0])])


def test_tickets_finish_in_any_order_and_own_their_ids(table, rows):
    ids = IDS.copy()
    tickets = []
    for step in range(20):
        ids[0] = step
        tickets.append((table.submit(ids), rows[ids]))
    for ticket, expected in reversed(tickets):
        assert ticket.shape == expected.shape
        same(ticket.wait(), expected)
        assert ticket.done()


def test_a_ticket_is_awaited(table, rows):
    async def both():
        return await asyncio.gather(table.submit(np.arange(2000)), table.submit([]))

    whole, nothing = asyncio.run(both())
    same(whole, rows)
    assert len(nothing) == 0


def test_pickling_opens_the_table_again(packed, rows, monkeypatch):
    monkeypatch.chdir(packed.parent)
    table = tilefeed.open(packed.name, cache_bytes=0, io="pread")
    monkeypatch.chdir("/")
    twin, store = pickle.loads(pickle.dumps((table, table.store)))
    other = copy.deepcopy(table)
    table.close()
    assert twin.store is store and (store.info().io, store.info().cache_bytes) == ("pread", 0)
    same(twin[IDS], rows[IDS])
    same(other[IDS], rows[IDS])


def test_counters_and_metrics(packed, npy):
    table, other = tilefeed.open(packed), tilefeed.open(npy)
    table[IDS], table[IDS], table.search(table[5], 1)
    stats = tilefeed.stats(table)
    assert (stats.batches, stats.ids, stats.misses, stats.cache_hits) == (3, 13, 5, 6)

    families = text_string_to_metric_families(tilefeed.metrics(table, table.store, other))
    samples = [sample for family in families for sample in family.samples]
    ids = {it.labels["store"]: it.value for it in samples if it.name == "tilefeed_ids_total"}
    assert ids == {str(packed): 13, str(npy): 0}
    assert ("tilefeed_device_up", {"device": "cpu"}, 1) in [it[:3] for it in samples]


def test_the_timeline(table, tmp_path):
    path = tmp_path / "trace.json"
    with tilefeed.timeline(path):
        table[IDS]
        with pytest.raises(RuntimeError, match="already"), tilefeed.timeline(path):
            pass
    names = {event["name"] for event in json.loads(path.read_text())["traceEvents"]}
    assert {"prepare", "deliver"} <= names
    with pytest.raises(FileNotFoundError), tilefeed.timeline(tmp_path / "no" / "trace.json"):
        pytest.fail("the work was begun")
    with pytest.warns(match="raise max_events"), tilefeed.timeline(path, max_events=1):
        table[IDS]


def test_no_output_replaces_a_store_or_a_table_file(rows, tmp_path):
    npy, store, later = tmp_path / "rows.npy", tmp_path / "rows.tf", tmp_path / "later.tf"
    np.save(npy, rows)
    tilefeed.pack(npy, store)
    placement = tilefeed.plan([[0, 1]], 2)
    for path, what in (npy, "a table file"), (store, "a store"):
        before = path.read_bytes()
        with pytest.raises(ValueError, match=f"would replace {what}"), tilefeed.timeline(path):
            pytest.fail("the work was begun")
        with pytest.raises(ValueError, match=f"would replace {what}"):
            placement.write(path)
        assert path.read_bytes() == before
    with pytest.raises(ValueError, match="would replace a store"), tilefeed.timeline(later):
        tilefeed.pack(npy, later)
    same(tilefeed.open(later)[[3]], rows[[3]])


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_search(table, packed, rows, device):
    queries = rows[:6].reshape(2, 3, -1) + 0.25
    distances = ((queries[..., None, :].astype(float) - rows) ** 2).sum(-1)
    for found in (
        table.search(queries, 4, device=device),
        tilefeed.search(packed, Foreign(queries), 4, device=device),
    ):
        same(found.ids, distances.argsort()[..., :4])
        np.testing.assert_allclose(found.distances, np.sort(distances)[..., :4], rtol=1e-4)
    assert table.search(rows[9], 1, metric="cosine").ids == [9]
    assert table.search(rows[:0], 3).ids.shape == (0, 3)


def test_search_with_ties_and_too_few_rows(tmp_path):
    tilefeed.pack([[1], [1], [np.nan]], tmp_path / "t")
    ids, distances = tilefeed.search(tmp_path / "t", [0], 5)
    assert ids.tolist() == [0, 1, -1, -1, -1]
    assert_array_equal(distances, [1, 1, np.inf, np.inf, np.inf])


def test_devices():
    devices = {device.name: device for device in tilefeed.devices()}
    assert devices["cpu"].available and devices["pread"].kind == "io"
    assert not devices["spdk"].available and devices["spdk"].reason
