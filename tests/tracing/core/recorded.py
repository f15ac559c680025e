"""Traces a function with no model, no conversion and no graph pass around it."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import torch

from exportsafe.tracing.control.paths import join
from exportsafe.tracing.core.program import Meta
from exportsafe.tracing.core.settings import Hints, Settings
from exportsafe.tracing.core.tensors import as_tensor, value_of
from exportsafe.tracing.driver import NoModel, tracing, until_settled
from exportsafe.tracing.to_onnx import Translator, forget_size_names


def fresh_trace(settings=None):
    return tracing(settings or Settings(18), Hints(), NoModel())


def declare(trace, *shape, dtype=torch.float32):
    """An input of the graph. None stands for a new run-time size."""
    value = trace.new_value(Meta(dtype, tuple(trace.new_size() if n is None else n for n in shape)))
    trace.bind_sizes(value)
    return as_tensor(value)


def runnable(trace, inputs, outputs):
    """The recorded program in ONNX Runtime, node for node. `inputs` and `outputs` are graph values."""
    translator = Translator(trace)
    parameters = {value.id: translator.new_value(value.meta) for value in inputs}
    nodes, results = translator.translate(parameters, outputs)
    forget_size_names(nodes)
    model = translator.model(list(parameters.values()), nodes, results)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    serialized = ir.to_proto(model).SerializeToString()
    session = onnxruntime.InferenceSession(serialized, options, providers=["CPUExecutionProvider"])

    def run(*arguments):
        feeds = {value.name: np.asarray(x) for value, x in zip(parameters.values(), arguments, strict=True)}
        return [torch.from_numpy(result) for result in session.run(None, feeds)]

    return run


def program_of(function, *shapes, settings=None):
    """`function` takes a float32 tensor of each shape, and returns several tensors."""

    def attempt(hints):
        with tracing(settings or Settings(18), hints, NoModel()) as trace:
            inputs = [value_of(declare(trace, *shape)) for shape in shapes]
            results = join(lambda: tuple(function(*map(as_tensor, inputs))), final=True, outermost=True)
            outputs = [value_of(x) for x in results]
        return runnable(trace, inputs, outputs)

    return until_settled(attempt)
