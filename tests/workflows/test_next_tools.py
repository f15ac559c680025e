"""What quantizers, shape inference and the runtime's fusions need of a file."""

import copy

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import support
import torch
import torch.nn.functional as F
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference
from torch import nn

import exportsafe

SIZES = {0: "batch", 1: "length"}


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def has_plain_weights(graph):
    stored = {tensor.name for tensor in graph.proto.graph.initializer}
    products = [
        x for x in nodes(graph.proto.graph) if x.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
    ]
    return bool(products) and all(node.input[1] in stored for node in products)


def large_tensors(graph):
    return sum(np.prod(tensor.dims) >= 1024 for tensor in graph.proto.graph.initializer)


def trained(*layers):
    model = nn.Sequential(*layers)
    for tensor in model.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) + 0.5)
    return model.eval()


NORMED = {
    "conv": (lambda: trained(nn.Conv2d(4, 6, 3, bias=False), nn.BatchNorm2d(6)), (2, 4, 5, 5)),
    "grouped": (lambda: trained(nn.Conv1d(4, 6, 3, groups=2), nn.BatchNorm1d(6, affine=False)), (2, 4, 5)),
    "transposed": (lambda: trained(nn.ConvTranspose2d(4, 6, 2, groups=2), nn.BatchNorm2d(6)), (2, 4, 3, 3)),
    "linear": (lambda: trained(nn.Linear(4, 6), nn.BatchNorm1d(6)), (2, 4)),
}


@pytest.mark.parametrize("name", NORMED)
def test_a_batch_norm_is_folded_and_follows_new_weights(name):
    make, shape = NORMED[name]
    inputs, other = [(torch.randn(shape),)], make()
    graph = support.round_trip(make(), inputs)
    assert "BatchNormalization" not in graph.operators and has_plain_weights(graph)
    graph.program.apply_weights(other.state_dict())
    support.assert_matches(support.Graph(graph.program), other, inputs)


@pytest.mark.parametrize("option", [{"optimize": False}, {"keep_initializers_as_inputs": True}])
def test_weights_keep_their_names_and_values_on_request(option, tmp_path):
    model = trained(nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6), nn.Linear(3, 5))
    exportsafe.export(model, (torch.randn(2, 4, 5),), tmp_path / "m.onnx", verbose=False, **option)
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(tmp_path / "m.onnx").graph.initializer}
    for name, weight in model.named_parameters():
        np.testing.assert_array_equal(stored[name], weight.detach())


def test_a_folded_program_is_saved_with_the_models_own_weights_as_inputs(tmp_path):
    model, other = (trained(nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6), nn.Linear(3, 5)) for _ in range(2))
    x = torch.randn(2, 4, 5)
    support.export(model, (x,)).program.save(tmp_path / "m.onnx", keep_initializers_as_inputs=True)
    session = ort.InferenceSession(tmp_path / "m.onnx")
    feed = {name: tensor.numpy() for name, tensor in other.state_dict().items() if tensor.is_floating_point()}
    (result,) = session.run(None, feed | {session.get_inputs()[0].name: x.numpy()})
    np.testing.assert_allclose(result, other(x).detach(), rtol=1e-4, atol=1e-4)


def test_a_layer_whose_result_is_read_twice_keeps_its_norm():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = trained(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4))

        def forward(self, x):
            y = self.conv(x)
            return self.norm(y) + y

    assert "BatchNormalization" in support.round_trip(Model().eval(), [(torch.randn(2, 4, 3),)]).operators


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.layer = nn.Embedding(40, 32), nn.Linear(32, 32)
        self.head = nn.Linear(32, 40, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, ids, steps):
        x = self.layer(self.embedding(ids))
        for _ in range(steps):
            x = self.layer(x).tanh()
        return self.head(self.layer(x) if steps > 1 else x)


def test_shared_weights_are_plain_and_stored_once(tmp_path):
    model, inputs = Recurrent().eval(), [(torch.randint(40, (2, 3)), torch.tensor(n)) for n in (2, 0)]
    graph = support.round_trip(model, inputs)
    assert has_plain_weights(graph) and large_tensors(graph) == 2
    other = Recurrent().eval()
    graph.program.apply_weights(other.state_dict())
    support.assert_matches(support.Graph(graph.program), other, inputs)

    graph.program.save(tmp_path / "m.onnx")
    options = {"reduce_range": True, "extra_options": {"EnableSubgraph": True}}
    quantize_dynamic(tmp_path / "m.onnx", tmp_path / "q.onnx", **options)
    kinds = [node.op_type for node in nodes(onnx.load(tmp_path / "q.onnx").graph)]
    assert kinds.count("MatMulInteger") == 4 and "MatMul" not in kinds
    assert exportsafe.verify(other, tmp_path / "q.onnx", inputs, atol=0.5)


def test_the_model_is_not_changed_by_folding():
    model = NORMED["conv"][0]()
    before = copy.deepcopy(model.state_dict())
    support.export(model, (torch.randn(2, 4, 5, 5),))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.adaptive_avg_pool2d(x, 7),
        lambda x: F.interpolate(x, size=(50, 50), mode="area"),
        lambda x: torch.stft(x.flatten(), 400, window=torch.hann_window(400), return_complex=True).abs(),
    ],
)
def test_the_matrix_of_a_formula_is_not_quantized(function, tmp_path):
    x = torch.randn(1, 4, 128, 128)
    graph = support.export(function, (x,))
    assert "MatMul" in graph.operators
    graph.program.save(tmp_path / "m.onnx")
    quantize_dynamic(tmp_path / "m.onnx", tmp_path / "q.onnx")
    assert not [x.op_type for x in nodes(onnx.load(tmp_path / "q.onnx").graph) if "Integer" in x.op_type]
    assert ("Conv" in support.operators_at_load(graph.proto, tmp_path)) == ("Conv" in graph.operators)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.out, self.norm = nn.Linear(16, 16), nn.Linear(16, 16), nn.LayerNorm(16)

    def forward(self, x, keep, past):
        heads = self.mix(x).unflatten(2, (2, 8)).transpose(1, 2)
        cache = torch.cat([past, heads], 2)
        y = F.scaled_dot_product_attention(heads, cache, cache, keep[:, None, None])
        return self.norm(self.out(y.transpose(1, 2).flatten(2)) + x), cache


@pytest.fixture(scope="module")
def block():
    example = torch.randn(2, 3, 16), torch.ones(2, 7, dtype=torch.bool), torch.randn(2, 2, 4, 8)
    return support.round_trip(
        Block().eval(), [example], (SIZES, {0: "batch", 1: "all"}, {0: "batch", 2: "past"})
    )


def test_sizes_are_named_by_those_of_the_inputs(block):
    shapes = [port.shape for port in block.session.get_outputs()]
    assert shapes == [["batch", "length", 16], ["batch", 2, "length + past", 8]]


def test_symbolic_shape_inference_finishes(block):
    inferred = SymbolicShapeInference.infer_shapes(block.proto, auto_merge=True)
    assert all(value.type.tensor_type.HasField("shape") for value in inferred.graph.value_info)


def test_the_runtime_fuses_a_norm_with_its_residual(block, tmp_path):
    assert "SkipLayerNormalization" in support.operators_at_load(block.proto, tmp_path)


def test_a_cache_of_many_tensors_has_one_check_of_its_length():
    def model(cache):
        return sum(tensor.sum() for tensor in cache)

    def cache(*lengths):
        return ([torch.ones(n, 2) for n in lengths],)

    few, many = (support.round_trip(model, [cache(*[3] * n)], ([{0: "past"}] * n,)) for n in (6, 12))
    assert few.operators.count("Reshape") == many.operators.count("Reshape")
    with pytest.raises(Exception, match="must agree"):
        few(*cache(3, 3, 3, 3, 4, 3))


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_the_lean_graph_has_no_more_nodes_than_the_stock_graph(target):
    model = trained(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Linear(3, 2))
    example = (torch.randn(2, 3, 8, 8),)
    lean = support.round_trip(model, [example], assume_finite=True, checks=False, target=target)
    assert len(lean.operators) <= len(support.stock_export(model, example).operators)
