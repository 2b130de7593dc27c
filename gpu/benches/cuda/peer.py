"""PyTorch's side of the benchmark. It answers each line of its input with a number.

pool ROWS WIDTH BAG PERIOD PICKS_FILE    sets the work; the total of its result's magnitudes
product SIDE TYPE FACTOR_FILE            the same
time                                     the seconds that the work takes
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

Work = Callable[[], torch.Tensor]
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
device, repeats = sys.argv[1], int(sys.argv[2])


def load(path: str, dtype: torch.dtype) -> torch.Tensor:
    return torch.frombuffer(bytearray(Path(path).read_bytes()), dtype=dtype).to(device)


def pool(arguments: str) -> Work:
    *numbers, path = arguments.split(maxsplit=4)
    rows, width, bag, period = map(int, numbers)
    picks = load(path, torch.int32)
    offsets = torch.arange(0, len(picks), bag, dtype=torch.int32, device=device)
    table = (torch.arange(rows * width, device=device) % period).float().view(rows, width)
    return lambda: torch.nn.functional.embedding_bag(picks, table, offsets, mode="sum")


def product(arguments: str) -> Work:
    side, name, path = arguments.split(maxsplit=2)
    factor = load(path, TYPES[name]).view(int(side), -1)
    return lambda: factor @ factor


def seconds(work: Work) -> float:
    if device == "cpu":
        began = time.perf_counter()
        work()
        return time.perf_counter() - began
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # Work that is already queued hides the time that Python takes to add the first.
    work()
    start.record()
    for _ in range(repeats):
        work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / repeats


with torch.inference_mode():
    print(f"PyTorch {torch.__version__} on {torch.empty(1, device=device).device}", flush=True)
    for line in sys.stdin:
        order, _, arguments = line.rstrip("\n").partition(" ")
        if order != "time":
            work = {"pool": pool, "product": product}[order](arguments)
        print(seconds(work) if order == "time" else work().double().abs().sum().item(), flush=True)
