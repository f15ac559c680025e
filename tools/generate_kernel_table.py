"""Rewrites a shipped table of kernels from the installed ONNX Runtime.

    python tools/generate_kernel_table.py cpu
    python tools/generate_kernel_table.py cuda

The second needs onnxruntime-gpu, with CUDA and TensorRT or the stand-ins of `cuda_stubs.py`.
"""

import argparse
import json
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.capi import _pybind_state

FOLDER = Path(__file__).parents[1] / "src/exportsafe/graph"
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
OPEN_ENDED = 2**31 - 1


def registered_kernels(provider):
    """Each operator's [first opset, last opset, {type variable: dtypes}] entries."""
    merged = {}
    for kernel in _pybind_state.get_all_opkernel_def():
        if kernel.provider != provider or kernel.domain:
            continue
        types = {
            slot: {name[7:-1] for name in names if name.startswith("tensor(")}
            for slot, names in sorted(kernel.type_constraints.items())
        }
        # Kernels that differ only in their first type variable make one entry.
        others = tuple((slot, *sorted(names)) for slot, names in list(types.items())[1:])
        entry = merged.setdefault((kernel.op_name, *kernel.version_range, tuple(types), others), types)
        for slot, names in types.items():
            entry[slot] |= names
    kernels = {}
    for (name, first, last, *_), types in sorted(merged.items()):
        spelled = {slot: " ".join(sorted(names)) for slot, names in types.items()}
        kernels.setdefault(name, []).append([first, None if last == OPEN_ENDED else last, spelled])
    return kernels


def loads(opset):
    imports = [onnx.helper.make_opsetid("", opset)]
    graph = onnx.parser.parse_graph("g (float x) => (float y) { y = Identity(x) }")
    model = onnx.helper.make_model(graph, opset_imports=imports, ir_version=10)
    try:
        model.ir_version = onnx.helper.find_min_ir_version_for(imports)
        onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    except Exception:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("provider", choices=PROVIDERS, nargs="?", default="cpu")
    provider = parser.parse_args().provider
    if not (kernels := registered_kernels(PROVIDERS[provider])):
        parser.error(f"this ONNX Runtime has no {PROVIDERS[provider]}")
    newest = max(filter(loads, range(18, onnx.defs.onnx_opset_version() + 1)))
    rows = ",\n".join(f'  "{name}": {json.dumps(entries)}' for name, entries in kernels.items())
    head = f'"onnxruntime": "{onnxruntime.__version__}", "newest_opset": {newest}'
    (FOLDER / f"{provider}_kernels.json").write_text(f'{{{head}, "kernels": {{\n{rows}\n}}}}\n')


if __name__ == "__main__":
    main()
