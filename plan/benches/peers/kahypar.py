"""Partitions a binary query log into pages with Mt-KaHyPar, on one thread.

Prints the CPU seconds of the partitioning alone, and then each row's page.
"""

import itertools
import struct
import sys
import time

import mtkahypar

path, width, preset, seed = sys.argv[1], int(sys.argv[2]), sys.argv[3], int(sys.argv[4])
with open(path, "rb") as file:
    data = file.read()
count, rows = struct.unpack_from("<QQ", data)
offsets = struct.unpack_from(f"<{count + 1}Q", data, 16)
ids = struct.unpack_from(f"<{offsets[-1]}I", data, 24 + 8 * count)
queries = [ids[start:end] for start, end in itertools.pairwise(offsets) if end - start > 1]
pages = -(-rows // width)

library = mtkahypar.initialize(1, False)
mtkahypar.set_seed(seed)
context = library.context_from_preset(getattr(mtkahypar.PresetType, preset))
# KM1 is the pages that a query touches, less one.
context.set_partitioning_parameters(pages, 0.0, mtkahypar.Objective.KM1)
context.logging = False
# Spare vertices fill the last page, so that with no imbalance every page has `width` slots.
graph = library.create_hypergraph(context, pages * width, len(queries), queries)

start = time.process_time()
partition = graph.partition(context)
print(time.process_time() - start, *partition.get_partition()[:rows])
