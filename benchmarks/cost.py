"""What exportsafe itself costs: export time and memory, and the eager helpers.

    python benchmarks/cost.py --docs docs/benchmarks.md
    python benchmarks/cost.py --parts growth helpers

The part "models" needs `benchmarks/models/requirements.txt`, and downloads about 450 MB of weights.
Each export runs in a process of its own that has not exported before. Linux only: it reads /proc.
"""

import importlib
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import measuring
import torch
import torch.nn.functional as F
from measuring import figure

import exportsafe
from exportsafe.workflows.benchmarking.racing import ratio

EXPORTS = {
    "stock": lambda *args, **options: torch.onnx.export(*args, dynamo=True, **options),
    "unverified": lambda *args, **options: exportsafe.export(*args, verify=False, **options),
    "verified": lambda *args, **options: exportsafe.export(*args, **options),
}
LAYERS = (6, 60)


class TextModel(torch.nn.Module):
    def __init__(self, kind, name, **options):
        super().__init__()
        self.model = getattr(importlib.import_module("transformers"), kind).from_pretrained(name)
        self.options = options

    def forward(self, tokens, mask):
        return self.model(input_ids=tokens, attention_mask=mask, **self.options)[0]


def text_case(*names, **options):
    tokens, mask = torch.randint(1000, 20_000, (2, 64)), torch.ones(2, 64, dtype=torch.int64)
    mask[1, 48:] = 0
    return TextModel(*names, **options), (tokens, mask), ({0: "batch", 1: "length"},) * 2


def resnet():
    model = importlib.import_module("torchvision").models.resnet18()
    return model, (torch.randn(2, 3, 224, 224),), ({0: "batch"},)


def encoder(layers):
    blocks = [torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(layers)]
    return torch.nn.Sequential(*blocks), (torch.randn(2, 32, 128),), ({0: "batch"},)


MODELS = {
    "ResNet-18": resnet,
    "MiniLM": lambda: text_case("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
    "distilgpt2": lambda: text_case("AutoModelForCausalLM", "distilbert/distilgpt2", use_cache=False),
}


def load(name):
    torch.manual_seed(0)
    model, args, shapes = MODELS[name]() if name in MODELS else encoder(name)
    with torch.no_grad():
        model.eval()(*args)  # so that what a first call allocates is not counted
    return model, args, shapes


def megabytes(process, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024


def cpu_seconds(process):
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def export_once(name, kind, path):
    """Verification runs the graph in a second process, whose time is added and whose memory stands apart."""
    model, args, shapes = load(name)
    before, wall, cpu = megabytes("self", "VmRSS"), time.perf_counter(), time.process_time()
    EXPORTS[kind](model, args, path, dynamic_shapes=shapes, verbose=False)
    tasks = Path("/proc/self/task").glob("*/children")
    workers = [process for task in tasks for process in task.read_text().split()]
    return {
        "seconds": time.process_time() - cpu + sum(map(cpu_seconds, workers)),
        "wall_seconds": time.perf_counter() - wall,
        "peak": megabytes("self", "VmHWM"),
        "added": megabytes("self", "VmHWM") - before,
        "session": sum(megabytes(process, "VmHWM") for process in workers),
    }


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *args).result()


def export_each_way(name, folder, kinds=EXPORTS):
    paths = {kind: os.path.join(folder, f"{kind}.onnx") for kind in kinds}
    return {kind: in_new_process(export_once, name, kind, path) for kind, path in paths.items()}


def models():
    for library in ("torchvision", "transformers.modeling_utils"):  # once, not in every process
        importlib.import_module(library)
    results = {}
    for name in measuring.progress(MODELS):
        with tempfile.TemporaryDirectory() as folder:
            results[name] = export_each_way(name, folder)

    def beside_stock(kind, field):
        pairs = [(result[kind][field], result["stock"][field]) for result in results.values()]
        return [figure(a) + ("" if kind == "stock" else f" ({a / b:.2f}x)") for a, b in pairs]

    rows = [
        *([f"Export, CPU s: {kind}", *beside_stock(kind, "seconds")] for kind in EXPORTS),
        *([f"Peak MB: {kind}", *beside_stock(kind, "peak")] for kind in EXPORTS),
        *([f"Of which the export adds: {kind}", *beside_stock(kind, "added")] for kind in EXPORTS),
        ["Peak MB: the verifying session", *(figure(r["verified"]["session"]) for r in results.values())],
    ]
    return results, measuring.table(["", *results], rows)


def growth():
    kinds = ("unverified", "verified")
    with tempfile.TemporaryDirectory() as folder:
        results = {n: export_each_way(n, folder, kinds) for n in measuring.progress(LAYERS)}

    def grown(kind, field):
        small, large = (results[layers][kind][field] for layers in LAYERS)
        return f"{figure(small)} to {figure(large)} ({large / small:.1f}x)"

    rows = [[kind, grown(kind, "seconds"), grown(kind, "added")] for kind in kinds]
    return results, measuring.table(["{} to {} layers".format(*LAYERS), "CPU s", "MB added"], rows)


def helpers():
    rows, image = torch.randn(250_000, 4), torch.rand(1, 4, 500, 500)
    mask, index, scales = torch.rand(250_000) < 0.3, torch.tensor(200_000), torch.tensor([1.5, 1.5])

    def compact():
        kept, buffer = rows[mask], rows.new_zeros(100_000, 4)
        buffer[: len(kept)] = kept
        return buffer

    pairs = {
        "compact": (lambda: exportsafe.compact(rows, mask, 100_000)[0], compact),
        "pad_to": (lambda: exportsafe.pad_to(rows, 300_000), lambda: F.pad(rows, (0, 0, 0, 50_000))),
        "resize": (
            lambda: exportsafe.resize(image, scales=scales, mode="bilinear"),
            lambda: F.interpolate(image, scale_factor=scales.tolist(), mode="bilinear"),
        ),
        "cond": (
            lambda: exportsafe.cond(index > 0, torch.sin, torch.cos, (rows,)),
            lambda: rows.sin() if index > 0 else rows.cos(),
        ),
        "dynamic_slice": (lambda: exportsafe.dynamic_slice(rows, 0, None, index), lambda: rows[:index]),
        "dynamic_select": (lambda: exportsafe.dynamic_select(rows, 0, index), lambda: rows[index]),
    }
    results = {}
    for name in measuring.progress(pairs):
        helper, plain = pairs[name]
        torch.testing.assert_close(helper(), plain())
        times = measuring.race({"helper": helper, "plain": plain}, 0.2)
        results[name] = {side: 1e6 * statistics.median(rounds) for side, rounds in times.items()}
        results[name]["ratio"] = ratio(times["helper"], times["plain"])
    lines = [
        [f"`{name}`", figure(r["helper"]), figure(r["plain"]), measuring.with_spread(r["ratio"])]
        for name, r in results.items()
    ]
    return results, measuring.table(["Helper", "Helper, µs", "Plain PyTorch, µs", "Cost"], lines)


def main():
    parts = {"growth": growth, "helpers": helpers, "models": models}
    parser = measuring.argument_parser(__doc__, "cost.json")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    measuring.quieten()
    torch.set_num_threads(1)
    for library in ("torch._dynamo", "onnxscript"):  # both exporters need these, so neither is charged
        importlib.import_module(library)
    results, sections = {}, {}
    for name in options.parts:
        figures, text = parts[name]()
        results[name] = {"machine": measuring.machine(), "figures": figures}
        sections[name] = f"{text}\n\n{measuring.machine()}."
    measuring.publish(options, results, sections)


if __name__ == "__main__":
    main()
