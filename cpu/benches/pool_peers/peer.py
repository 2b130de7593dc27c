"""PyTorch and FBGEMM, as the peers of the pooling benchmark, which starts this script.

Standard input brings one command a line, and each is answered with a line:

    peers                   the version of each, or nothing where it is missing
    memory                  the path of the memory that holds the table
    huge                    asks for huge pages under it, maps them, and answers with its pid
    case CODEC WIDTH BYTES CALLS BAGS PICKS
                            then, for each call, its offsets and picks as u32, and the sums
                            that it should give as f32
    tune PEER THREADS       checks the sums, keeps the fastest setting, and answers with its name
    time PEER               the seconds for all the calls
"""

import ctypes
import mmap
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from itertools import product
from threading import Barrier

# OpenMP's idle threads spin from one call to the next, but not through the other side's turn.
os.environ["KMP_BLOCKTIME"] = "1"

ADDRESS, CAPACITY = map(int, sys.argv[1:])
CORES = sorted(os.sched_getaffinity(0))
MADV_COLLAPSE = 25
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def load(name):
    try:
        return import_module(name)
    except ImportError:
        return None


torch = load("torch")
fbgemm = torch and load("fbgemm_gpu")


def read(count, dtype):
    return torch.frombuffer(bytearray(sys.stdin.buffer.read(4 * count)), dtype=dtype)


def pytorch_operator(codec, width, table):
    if codec == "int8-fused":
        rows = table.view(-1, width + 8)
        pool = torch.ops.quantized.embedding_bag_byte_rowwise_offsets.default
        return lambda picks, offsets: pool(rows, picks, offsets, include_last_offset=True)
    rows = table.view({"f32": torch.float32, "f16": torch.float16}[codec]).view(-1, width)
    pool = torch.embedding_bag
    return lambda picks, offsets: pool(rows, picks, offsets, False, 0, False, None, True)[0]


def fbgemm_operator(codec, width, table):
    """The operator under `IntNBitTableBatchedEmbeddingBagsCodegen`, less its bounds pass: the
    kernel checks each index itself."""
    sparse_type = {"f32": 0, "f16": 1, "int8-tbe": 2}[codec]
    host, total, f32 = 3, 0, 0
    tables = (
        table,
        torch.empty(0, dtype=torch.uint8),
        torch.tensor([host], dtype=torch.int32),
        torch.tensor([0]),
        torch.tensor([sparse_type], dtype=torch.uint8),
        torch.tensor([0, width], dtype=torch.int32),
        *[width] * 6,
    )
    pool = torch.ops.fbgemm.int_nbit_split_embedding_codegen_lookup_function.default
    return lambda picks, offsets: pool(*tables, picks, offsets, total, None, f32, row_alignment=1)


class Setting:
    """The calls with one type of index: shared among threads of ours, or each on the library's."""

    def __init__(self, operator, calls, dtype, threads, callers):
        self.operator, self.callers, self.inner = operator, callers, threads // callers
        self.calls = [(picks.to(dtype), offsets.to(dtype)) for picks, offsets in calls]
        self.name = str(dtype).removeprefix("torch.") + (", split" if callers > 1 else "")

    def share(self, calls, ready):
        torch.set_num_threads(self.inner)
        with torch.inference_mode():
            picks, offsets = calls[-1]
            one_row = picks[:1], torch.tensor([0, 1], dtype=offsets.dtype)
            overhead = min(self.run([one_row]) for _ in range(3))
            self.run(calls[-1:])
            ready.wait()
            return self.run(calls) - overhead * len(calls)

    def run(self, calls):
        start = time.perf_counter()
        for picks, offsets in calls:
            self.operator(picks, offsets)
        return time.perf_counter() - start

    def time(self, helpers):
        """Seconds, less what Python and the dispatcher take for as many calls of one row."""
        ready = Barrier(self.callers)
        first, *rest = (self.calls[caller :: self.callers] for caller in range(self.callers))
        others = [helpers.submit(self.share, calls, ready) for calls in rest]
        return max([self.share(first, ready), *(other.result() for other in others)])


def place_threads():
    """Cores differ from moment to moment, so the two main threads take turns on one. The other
    threads are kept off it: a scheduler takes longer than a turn to part two that share a core."""
    for process in (os.getpid(), os.getppid()):
        for thread in map(int, os.listdir(f"/proc/{process}/task")):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread, CORES[:1] if thread == process else CORES[1:] or CORES)


def tune(operator, calls, sums, threads, helpers):
    for call, expected in zip(calls, sums, strict=True):
        found = operator(*call).ravel()
        # The peers add an int8 row's bias apart, and PyTorch rounds a sum of f16 rows to f16.
        if not torch.allclose(found.float(), expected, rtol=1e-3, atol=1e-3):
            sys.exit("the sums differ")
    choices = product([torch.int32, torch.int64], {1, threads})
    settings = [Setting(operator, calls, dtype, threads, callers) for dtype, callers in choices]
    if threads > 1:
        # These two start every thread that a setting uses.
        for setting in settings[:2]:
            setting.time(helpers)
    place_threads()
    return min(settings, key=lambda setting: min(setting.time(helpers) for _ in range(2)))


def main():
    # The peers allocate each result. Keep glibc from faulting it in afresh at every call.
    libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
    file = libc.memfd_create(b"table", 0)
    os.ftruncate(file, CAPACITY)
    address = libc.mmap(ADDRESS, CAPACITY, mmap.PROT_READ, mmap.MAP_SHARED, file, 0)
    memory = (ctypes.c_uint8 * CAPACITY).from_address(address)
    operators = {"PyTorch": pytorch_operator, "FBGEMM": fbgemm_operator}
    helpers, settings = ThreadPoolExecutor(len(CORES)), {}

    for line in sys.stdin.buffer:
        answer = ""
        match line.decode().split():
            case ["peers"]:
                answer = ",".join(peer.__version__ if peer else "" for peer in (torch, fbgemm))
            case ["memory"]:
                answer = f"/proc/{os.getpid()}/fd/{file}"
            case ["huge"]:
                libc.madvise(address, CAPACITY, MADV_COLLAPSE)
                bytes(memoryview(memory).cast("B")[:: mmap.PAGESIZE])
                answer = os.getpid()
            case ["case", codec, *numbers]:
                width, size, count, bags, picks = map(int, numbers)
                table = torch.frombuffer(memory, dtype=torch.uint8, count=size)
                # No timed call takes a page fault.
                table[:: mmap.PAGESIZE].max()
                calls, sums = [], []
                for _ in range(count):
                    offsets = read(bags + 1, torch.int32)
                    calls.append((read(picks, torch.int32), offsets))
                    sums.append(read(bags * width, torch.float32))
            case ["tune", peer, threads]:
                operator = operators[peer](codec, width, table)
                settings[peer] = tune(operator, calls, sums, int(threads), helpers)
                answer = settings[peer].name
            case ["time", peer]:
                answer = settings[peer].time(helpers)
        print(answer, flush=True)


main()
