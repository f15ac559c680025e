"""The portable target keeps to what the standard defines."""

import numpy as np
import pytest
import support
import torch
from onnx.reference import ReferenceEvaluator


@pytest.mark.parametrize("shape", [(4,), (4, 3)])
def test_no_scatter_writes_an_element_twice(shape):
    def model(x, index, values):
        return x.index_put((index,), values)

    indices = [[1, 3, 1, -3, 0], [2, 2, 2, 2, 2]]
    inputs = [(torch.randn(shape), torch.tensor(index), torch.randn(5, *shape[1:])) for index in indices]
    graph = support.round_trip(model, inputs, target="portable")
    scatters = [node for node in graph.program.model.graph if node.op_type.startswith("Scatter")]
    assert [node.attributes["reduction"].value for node in scatters] == ["max"]


def test_the_top_of_nothing_needs_no_topk():
    inputs = [(torch.randn(n),) for n in (4, 0, 1)]
    graph = support.round_trip(lambda x: x.sort(), inputs, ({0: "n"},), target="portable")
    assert "TopK" in graph.operators
    assert "TopK" not in [node.op_type for node in graph.proto.graph.node]
    values, order = ReferenceEvaluator(graph.proto).run(None, {"args_0": np.zeros(0, np.float32)})
    assert (values.shape, order.shape) == ((0,), (0,))
