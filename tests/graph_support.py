"""Builds small ONNX models from text, and runs them."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime


def parse(body, feeds, outputs="y", opset=18, dynamic=False):
    """A model whose inputs are typed like `feeds`. Nothing else in it is typed."""

    def declare(name, array):
        dtype = ir.DataType.from_numpy(array.dtype).name.lower()
        sizes = ",".join("?" if dynamic else str(size) for size in array.shape)
        return f"{dtype}[{sizes}] {name}" if array.ndim else f"{dtype} {name}"

    inputs = ", ".join(declare(name, array) for name, array in feeds.items())
    text = f'<ir_version: 10, opset_import: ["": {opset}]> g ({inputs}) => ({outputs}) {{ {body} }}'
    return ir.from_proto(onnx.parser.parse_model(text))


def const(name, dtype, content):
    if isinstance(content, list):
        return f"{name} = Constant<value={dtype}[{len(content)}] {{{str(content)[1:-1]}}}>() "
    return f"{name} = Constant<value={dtype} {{{content}}}>() "


def session(model, optimized=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = ir.to_proto(model).SerializeToString() if isinstance(model, ir.Model) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, feeds, optimized=True):
    return session(model, optimized).run(None, feeds)


def op_types(model):
    return [node.op_type for node in ir.traversal.RecursiveGraphIterator(model.graph)]


def floats(*numbers):
    return np.array(numbers, np.float32)


def assert_same_bits(got, expected):
    for one, other in zip(got, expected, strict=True):
        other = np.asarray(other)
        np.testing.assert_array_equal(one, other, strict=True)
        if other.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(one[one == 0]), np.signbit(other[other == 0]))
