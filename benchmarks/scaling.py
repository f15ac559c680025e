"""How an export scales: with branches, with a loop's rows, with repetition and with large weights.

    python benchmarks/scaling.py branches rows repeats
    python benchmarks/scaling.py weights --exporter stock    # one exporter a process, for its peak memory

Times are CPU seconds. Memory is read from /proc, so `repeats` and `weights` need Linux.
"""

import argparse
import gc
import linecache
import resource
import tempfile
import time
from pathlib import Path

import torch

import exportsafe


def cpu_seconds(run):
    start = time.process_time()
    result = run()
    return result, time.process_time() - start


def resident_mib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def export(model, *args, **options):
    return exportsafe.export(model, args, verbose=False, **options)


def branches(options):
    export(lambda x: x if x.sum() > 0 else -x, torch.ones(3), verify=False)
    for statement in ("x = x * 0.5 - 1", "return x + {i}"):
        for count in (6, 24, 96):
            lines = [f"    if x.sum() > {i}:\n        {statement.format(i=i)}\n" for i in range(count)]
            source, name = "def model(x):\n" + "".join(lines) + "    return x\n", f"<{count} {statement}>"
            linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
            namespace = {}
            exec(compile(source, name, "exec"), namespace)
            program, seconds = cpu_seconds(
                lambda model=namespace["model"]: export(model, torch.ones(3), verify=False)
            )
            nodes = sum(1 for _ in program.model.graph.all_nodes())
            print(f"{count} ifs with `{statement}`: {seconds:.2f} s, {nodes} nodes")


def rows(options):
    def model(x):
        state, kept = x[0], []
        for row in x:
            state = state * 0.5 + row
            if state[0] > 0:
                kept.append(state)
        return torch.stack(kept)

    program = export(model, torch.rand(5, 16), dynamic_shapes=({0: "rows"},), verify=False)
    program(torch.rand(5, 16))
    for count in (1_000, 10_000, 100_000):
        x = torch.randn(count, 16)
        print(f"a loop that appends up to {count} rows: {cpu_seconds(lambda x=x: program(x))[1]:.3f} s")


def repeats(options):
    for number in range(1, 201):
        layer = torch.nn.Linear(256, 256)
        export(
            lambda x, layer=layer: layer(x) if x.sum() > 0 else x,
            torch.ones(2, 256),
            dynamic_shapes=({0: "n"},),
        )
        if number in (20, 100, 200):
            print(f"after {number} exports: {resident_mib():.0f} MiB")


def weights(options):
    model = torch.nn.Sequential(*(torch.nn.Linear(8192, 8192) for _ in range(9))).eval()
    before = resident_mib()
    with tempfile.TemporaryDirectory() as folder:
        exporter = torch.onnx if options.exporter == "stock" else exportsafe
        exporter.export(model, (torch.rand(1, 8192),), f"{folder}/model.onnx", verbose=False)
        size = sum(file.stat().st_size for file in Path(folder).iterdir()) / 2**20
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{options.exporter}: {size:.0f} MiB written, at a peak of {peak - before:.0f} MiB above the model")


def main():
    jobs = {job.__name__: job for job in (branches, rows, repeats, weights)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--exporter", choices=("exportsafe", "stock"), default="exportsafe")
    options = parser.parse_args()
    for job in options.jobs:
        jobs[job](options)


if __name__ == "__main__":
    main()
