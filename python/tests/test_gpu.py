"""PyTorch's and CuPy's own CUDA tensors, on a real GPU."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilefeed

torch = pytest.importorskip("torch")
import tilefeed.torch  # noqa: E402

# A process has one driver, and test_cuda.py would make it the stand-in.
pytestmark = pytest.mark.skipif(
    "TILEFEED_TEST_STAND_IN" in os.environ or not torch.cuda.is_available(),
    reason="needs an NVIDIA GPU, and no stand-in",
)

IDS = np.array([7, 1500, 7, 0])


def keep_busy():
    """Occupies the current stream for about half a second."""
    torch.cuda._sleep(1 << 30)


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16"])
def test_rows_follow_the_current_streams_work_and_the_host_goes_on(table, rows, name):
    expected = torch.tensor(rows[IDS]).to(getattr(torch, name))
    for stream in [torch.cuda.default_stream(), torch.cuda.Stream()]:
        with torch.cuda.stream(stream):
            out = torch.empty_like(expected, device="cuda")
            # The first of each call may wait, to open the context or to load a kernel.
            table.lookup(IDS, out=out.fill_(1)).mul(2)
            keep_busy()
            doubled = table.lookup(IDS, out=out.fill_(2)).mul(2)
            assert not stream.query(), "the call waited for the stream"
            assert torch.equal(doubled.cpu(), 2 * expected)


def test_inputs_on_the_gpu_are_read_after_the_work_that_makes_them(table, rows):
    with torch.cuda.stream(torch.cuda.Stream()):
        ids, offsets = torch.zeros(2, dtype=torch.int64).cuda(), torch.tensor([0, 2]).cuda()
        weights, out = torch.tensor([1.0, 1.0]).cuda(), torch.empty(1, table.width).cuda()
        keep_busy()
        table.lookup(ids.fill_(9), offsets, weights=weights.fill_(2), out=out)
        assert_array_equal(out.cpu(), 4 * rows[[9]])


def test_queued_copies_keep_their_own_rows(table, rows):
    outs = torch.zeros(200, 8, table.width, device="cuda")
    keep_busy()
    for nth, out in enumerate(outs):
        table.lookup(np.arange(8 * nth, 8 * nth + 8), out=out)
    assert_array_equal(outs.cpu().flatten(0, 1), rows[:1600])


def test_a_part_of_a_tensor_is_all_that_is_written(table, rows):
    whole = torch.zeros(2 + len(IDS) * table.width, dtype=torch.float16, device="cuda")
    table.lookup(IDS, out=whole[1:-1].view(len(IDS), -1))
    assert_array_equal(whole.cpu(), np.pad(rows[IDS].astype(np.float16).ravel(), 1))
    with pytest.raises(ValueError, match="contiguous"):
        table.lookup(IDS, out=whole[1:-1].view(-1, len(IDS)).T)


def test_pinned_tensors_are_host_memory(table, rows):
    out = torch.empty(len(IDS), table.width).pin_memory()
    table.lookup(torch.tensor(IDS).pin_memory(), out=out)
    assert_array_equal(out, rows[IDS])


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_modules_on_the_gpu_agree_with_pytorchs(table, rows, backend):
    ids = torch.randint(len(rows), (16, 8), generator=torch.Generator().manual_seed(1)).cuda()
    for name in ["Embedding", "EmbeddingBag"]:
        theirs = getattr(torch.nn, name).from_pretrained(torch.tensor(rows)).cuda()
        ours = getattr(tilefeed.torch, name).from_pretrained(table).cuda()
        call = torch.compile(ours, fullgraph=True, backend=backend) if backend else ours
        torch.testing.assert_close(call(ids), theirs(ids))
        ours.prefetch(ids)
        torch.testing.assert_close(call(ids), theirs(ids))


def test_graphs_that_the_compiler_makes_leave_lookups_out(table, rows):
    embedding = tilefeed.torch.Embedding.from_pretrained(table).cuda()
    model = torch.compile(lambda ids: 2 * embedding(ids + 1), mode="reduce-overhead")
    with torch.inference_mode():
        for first in range(5):
            ids = torch.arange(first, first + 4, device="cuda")
            assert_array_equal(model(ids).cpu(), 2 * rows[first + 1 : first + 5])


def test_a_lookup_in_a_capture_is_refused_and_spoils_nothing(table, rows):
    out, graph = torch.zeros(len(IDS), table.width, device="cuda"), torch.cuda.CUDAGraph()
    table.lookup(IDS, out=out).add_(0)
    on_gpu = torch.tensor(IDS).cuda()
    with torch.cuda.graph(graph):
        for ids in [IDS[::-1], on_gpu]:
            with pytest.raises(ValueError, match="captured"):
                table.lookup(ids, out=out)
        out.add_(1)
    graph.replay()
    assert_array_equal(out.cpu(), rows[IDS] + 1)


def test_cupy_arrays_use_cupys_current_stream(table, rows):
    cupy = pytest.importorskip("cupy")
    for stream in [cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)]:
        with stream:
            out = cupy.zeros((len(IDS), table.width), cupy.float32)
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                keep_busy()
            out.fill(3)
            assert_array_equal(table.lookup(IDS, out=out).get(), rows[IDS])
            assert_array_equal(table[cupy.asarray(IDS)], rows[IDS])


def test_a_search_shares_the_gpu_with_pytorch(table, rows):
    kept = torch.ones(1 << 20, device="cuda")
    found = tilefeed.search(table, torch.tensor(rows[IDS]).cuda(), 1, device="cuda")
    assert_array_equal(found.ids[:, 0], IDS)
    assert kept.sum().item() == 1 << 20
