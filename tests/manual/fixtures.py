"""The files that the manual's examples take for granted."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
from pages import ROOT
from safetensors.numpy import save_file

ROWS, WIDTH = 1000, 64


def make(folder: Path, tilefeed: Path) -> None:
    random = np.random.default_rng(0)
    table = random.standard_normal((ROWS, WIDTH), dtype=np.float32)

    np.save(folder / "table.npy", table)
    np.save(folder / "wide.npy", table.reshape(-1, 256))
    np.save(folder / "queries.npy", table[:3])
    np.save(folder / "keys.npy", np.arange(ROWS) * 1_000_003)
    np.save(folder / "ids.npy", [3, 500])
    np.save(folder / "rows.npy", table[:2])
    scale_and_bias = np.tile(np.float32([0.5, 1]).view(np.uint8), (ROWS, 1))
    codes = random.integers(256, size=(ROWS, WIDTH), dtype=np.uint8)
    np.save(folder / "fbgemm.npy", np.hstack([codes, scale_and_bias]))
    pack = [tilefeed, "pack", "table.npy", "-o", "table.tf"]
    subprocess.run(pack, cwd=folder, check=True, capture_output=True)

    checkpoints(folder, table)
    logs(folder, random)
    shutil.copy(ROOT / "gpu/tests/cuda/stand-in/user.ptx", folder / "kernels.ptx")
    (folder / "libcuda.so.1").symlink_to(os.environ["TILEFEED_CUDA_LIBRARY"])
    for name in ("add.cu", "add.spv", "add.spv.sha256"):
        shutil.copy(ROOT / "examples/queue" / name, folder)
    for name in ("examples", "plugins"):
        (folder / name).symlink_to(ROOT / name)


def checkpoints(folder: Path, table: np.ndarray) -> None:
    save_file({"wte.weight": table}, folder / "model.safetensors")

    (folder / "checkpoint").mkdir()
    for number, shard in enumerate(np.split(table, 2)):
        name = f"checkpoint/model-{number + 1:05}-of-00002.safetensors"
        save_file({f"ple.ngram_embedding.shard_{number}.weight": shard}, folder / name)

    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_tensor("token_embd.weight", table)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    # transformers makes up the weights that the file lacks.
    (folder / "gpt2").mkdir()
    shutil.copy(folder / "model.safetensors", folder / "gpt2")
    config = dict(model_type="gpt2", vocab_size=ROWS, n_embd=WIDTH, n_layer=1, n_head=1)
    (folder / "gpt2/config.json").write_text(json.dumps(config))


def logs(folder: Path, random: np.random.Generator) -> None:
    topics = random.permutation(ROWS).reshape(-1, 20)

    def queries() -> list[np.ndarray]:
        lengths = random.integers(2, 10, size=500)
        return [random.choice(random.choice(topics), length, replace=False) for length in lengths]

    for name in ("past-queries", "queries", "recent", "test", "train"):
        lines = (" ".join(map(str, query)) + "\n" for query in queries())
        (folder / f"{name}.txt").write_text("".join(lines))
    for name in ("baskets", "later"):
        lines = (",".join(f"item {row}" for row in query) + "\n" for query in queries())
        (folder / f"{name}.csv").write_text("".join(lines))
