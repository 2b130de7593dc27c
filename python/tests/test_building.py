import numpy as np
import pytest
from conftest import ROWS, WIDTH
from numpy.testing import assert_array_equal

import tilefeed

QUERIES = np.tile(np.random.default_rng(1).permutation(ROWS).reshape(-1, 20), (3, 1))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.tf"


@pytest.fixture
def log(tmp_path):
    np.savetxt(tmp_path / "log.txt", QUERIES, "%d")
    return tmp_path / "log.txt"


def reads_per_query(table, rows, queries=QUERIES):
    for query, ids in zip(queries, QUERIES, strict=True):
        assert_array_equal(table[query], rows[ids])
    return table.stats().page_reads / len(queries)


def test_a_plan_predicts_the_reads(npy, rows, log, path, tmp_path):
    stages = []
    placement = tilefeed.plan(QUERIES, 42, pin=0.01, progress=lambda *at: stages.append(at))
    assert (placement.rows, placement.pinned_rows) == (ROWS, 20)
    assert stages and all(done <= total for _, done, total in stages)
    placement.write(tmp_path / "placement")
    assert tilefeed.Placement.read(tmp_path / "placement").pages_of(7) == placement.pages_of(7)

    predicted = placement.evaluate(log).page_reads_per_query
    assert predicted < 2
    for how in placement, tmp_path / "placement":
        tilefeed.pack(npy, path, placement=how)
        assert reads_per_query(tilefeed.open(path, cache_bytes=0), rows) == predicted


def test_a_log_in_columns(npy, rows, path, tmp_path):
    events = [f"{user},{id}" for user, query in enumerate(QUERIES) for id in query]
    (tmp_path / "log.csv").write_text("\n".join(["user,item", *events]))
    log = tilefeed.Log(tmp_path / "log.csv", format="csv", columns="item", group_by="user")
    tilefeed.pack(npy, path, log=log, effort="fast")
    assert reads_per_query(tilefeed.open(path, cache_bytes=0), rows) < 2


def test_replicas_beside_a_table_file(npy, rows, log, path):
    tilefeed.pack(npy, path, log=log, keep_order=True, replicate=1.0)
    alone = reads_per_query(tilefeed.open(npy, cache_bytes=0), rows)
    assert reads_per_query(tilefeed.open(npy, cache_bytes=0, replicas=path), rows) < alone / 4


def test_several_tables_and_quantising(npy, rows, path):
    tables = {"exact": npy, "small": tilefeed.Source(rows[:, ::2], dtype="int8")}
    packed = tilefeed.pack(tables, path)
    assert packed.tables == list(tables) and list(packed.quantisation) == ["small"]
    assert list(path.parent.iterdir()) == [path]
    store = tilefeed.open_store(path)
    assert_array_equal(store["exact"][:], rows)
    error = np.abs(store["small"][:] - rows[:, ::2]).max()
    assert 0 < error == pytest.approx(packed.quantisation["small"].max_absolute)
    assert tilefeed.open(path, "small").row_bytes == WIDTH // 2 + 8


def test_keys(path):
    big = 2**63 + 5
    tilefeed.pack([[1], [2]], path, keys=[7, big], default_row=9)
    table = tilefeed.open(path)
    assert table[[7, 8, big, big - 2**64]].tolist() == [[1], [9], [2], [2]]
    assert table.lookup([7, big], mode="mean", padding_id=big).tolist() == [1]
    assert (table.has_keys, table.row_of(big), table.row_of(8)) == (True, 1, None)
    assert table.stats().unknown_keys == 1
    assert table.search([2], 1).ids.view(np.uint64) == [big]
    tilefeed.pack([[1], [2]], path, keys=[7, big])
    with pytest.raises(KeyError, match="key 8"):
        tilefeed.open(path)[8]


def test_a_log_of_keys(npy, rows, path, tmp_path):
    keys = np.arange(ROWS) * 2**40 + 3
    np.savetxt(tmp_path / "keys.txt", keys[QUERIES], "%d")
    for log in tmp_path / "keys.txt", [*keys[QUERIES], [12345]]:
        tilefeed.pack(npy, path, keys=keys, log=log)
        assert reads_per_query(tilefeed.open(path, cache_bytes=0), rows, keys[QUERIES]) < 2


def test_bad_packs_leave_nothing(npy, log, path):
    for kind, message, options in [
        (TypeError, "replicas", dict(replicas=0.1)),
        (ValueError, "needs a log", dict(replicate=0.1)),
        (ValueError, "not both", dict(log=log, placement=log)),
        (ValueError, "needs keys", dict(default_row=0)),
        (ValueError, "both have the key", dict(keys=[0] * ROWS)),
        (ValueError, "keep_order", dict(keep_order=True)),
        (ValueError, "effort", dict(log=log, effort="some")),
        (ValueError, "pin", dict(log=log, pin=2)),
        (ValueError, "sequence of queries", dict(log=[1, 2])),
        (IndexError, "id -1", dict(log=[[0], [-1]])),
        (IndexError, f"id {ROWS}", dict(log=[[ROWS]])),
        (FileNotFoundError, "missing", dict(log=path.with_name("missing"))),
        (ValueError, None, dict(dtype="f7")),
        (ValueError, "page", dict(page_bytes=5000)),
        (ValueError, "two dimensions", dict(source=[1, 2])),
        (ValueError, None, dict(source={})),
        (ValueError, "is an input", dict(log=log, path=log)),
        (ValueError, None, dict(path=npy)),
    ]:
        with pytest.raises(kind, match=message):
            tilefeed.pack(**{"source": npy, "path": path, **options})
        assert list(path.parent.iterdir()) == [log]
    assert tilefeed.open(npy).store.info().in_place


def test_updates_compaction_and_refresh(npy, rows, path):
    tilefeed.pack(npy, path)
    table, other = tilefeed.open(path, cache_bytes=0), tilefeed.open(path)
    expected = np.concatenate([rows, rows[:1]])
    expected[[3, 4]] = [[0.5], [2]]
    with table.store.writer() as writer:
        with pytest.raises(BlockingIOError):
            other.store.writer()
        with pytest.raises(ValueError, match="shape"):
            writer.update(table, [3, 4], np.zeros((WIDTH, 2)))
        with pytest.raises(IndexError):
            writer.update(table, [ROWS + 1], rows[:1])
        assert writer.update(table, 3, np.full(WIDTH, 0.5)) == 1
        assert writer.commit([("items", [4, ROWS], expected[[4, ROWS]].view(np.uint8))]) == 2
        assert_array_equal(table[:], expected)
        assert_array_equal(other[:], rows)
        assert other.store.refresh() and not other.store.refresh()
        assert_array_equal(other[:], expected)

        writer.compact({"items": tilefeed.plan(QUERIES, 42)})
    info = table.store.info()
    assert (info.generation, info.batch, info.log_bytes) == (2, 2, 0)
    assert reads_per_query(tilefeed.open(path, cache_bytes=0), expected) < 2
    with pytest.raises(ValueError, match="closed"):
        writer.compact()

    with other.store.writer(max_log_bytes=8192) as writer, pytest.raises(tilefeed.LogFullError):
        for _ in range(100):
            writer.update(other, [0], rows[:1])


def test_a_store_replaces_none_of_its_inputs(npy, tmp_path):
    log, placement, pinned = tmp_path / "log", tmp_path / "plan", tmp_path / "plan.pinned"
    log.write_text("1 2\n")
    tilefeed.plan(log, 16).write(placement)
    pinned.write_text("1\n")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text('{"weight_map": {}}')
    (tmp_path / "link").symlink_to(log)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for source, store, options in [
        (npy, tmp_path / "link", dict(log=log)),
        (npy, f"mirror:{tmp_path / 'new'},{log}", dict(log=log)),
        (npy, pinned, dict(placement=placement)),
        (index, index, {}),
        (tmp_path, index, {}),
    ]:
        with pytest.raises(ValueError, match="is an input"):
            tilefeed.pack(source, store, **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
