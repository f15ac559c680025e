"""Rewrites the shipped table of CPU kernels from the installed ONNX Runtime."""

import json
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.capi import _pybind_state

TABLE = Path(__file__).parents[1] / "src/exportsafe/graph/cpu_kernels.json"
OPEN_ENDED = 2**31 - 1


def registered_kernels():
    """Each operator's [first opset, last opset, {type variable: dtypes}] entries."""
    merged = {}
    for kernel in _pybind_state.get_all_opkernel_def():
        if kernel.provider != "CPUExecutionProvider" or kernel.domain:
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
    newest = max(filter(loads, range(18, onnx.defs.onnx_opset_version() + 1)))
    rows = ",\n".join(f'  "{name}": {json.dumps(entries)}' for name, entries in registered_kernels().items())
    head = f'"onnxruntime": "{onnxruntime.__version__}", "newest_opset": {newest}'
    TABLE.write_text(f'{{{head}, "kernels": {{\n{rows}\n}}}}\n')


if __name__ == "__main__":
    main()
