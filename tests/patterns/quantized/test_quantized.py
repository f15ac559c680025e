"""Models from torch.ao: their values, the kernels that ONNX Runtime picks, and their verification."""

import copy

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import support
import torch
import torch.ao.nn.quantized as nnq
import torch.ao.nn.quantized.functional as QF
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from onnx import numpy_helper
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization import quantize_fx
from torch.nn.utils import rnn

import exportsafe

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
ops = torch.ops.quantized
BATCH = ({0: "batch"},)
FLOAT_PRODUCTS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}


@pytest.fixture(autouse=True)
def seeded_and_same_engine():
    torch.manual_seed(0)
    engine = torch.backends.quantized.engine
    yield
    torch.backends.quantized.engine = engine


class With(nn.Module):
    """`function(*modules, *inputs)`."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.quantize, self.dequantize = tq.QuantStub(), tq.DeQuantStub()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())
        self.depthwise, self.head = nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.Linear(8, 5)
        self.add, self.cat = nnq.FloatFunctional(), nnq.FloatFunctional()

    def forward(self, x):
        x = self.stem(self.quantize(x))
        x = self.cat.cat([self.add.add_relu(x, self.depthwise(x)), x], 1)
        return self.dequantize(self.head(F.adaptive_avg_pool2d(F.max_pool2d(x, 2), 1).flatten(1)))


STEM = [["stem.0", "stem.1", "stem.2"]]


def draws(*shape):
    return [(torch.randn(batch, *shape),) for batch in (2, 5, 1)]


def calibrated(model, shape, qconfig=tq.default_qconfig):
    model.eval().qconfig = qconfig
    observed = tq.prepare(model)
    observed(torch.randn(64, *shape))
    return tq.convert(observed)


def trained(model, shape, qconfig):
    model.train().qconfig = qconfig
    model = tq.prepare_qat(model)
    model(torch.randn(64, *shape))
    return model.eval()


def q(x, scale=0.031, zero_point=120):
    return torch.quantize_per_tensor(x, scale, zero_point, torch.quint8)


def kernels(graph, folder):
    """The operators of the model as ONNX Runtime has rewritten it."""
    options = ort.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(folder / "optimized.onnx")
    ort.InferenceSession(graph.proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return {node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node}


def weight_types(graph, fewest=16):
    weights = [numpy_helper.to_array(x) for x in graph.proto.graph.initializer]
    return {x.dtype.name for x in weights if x.size >= fewest}


def assert_within_a_step(graph, model, inputs, step, share=0.2):
    """Rounding moves a few values by one step. A wrong scale or zero point would move most."""
    errors = []
    for args in inputs:
        with torch.no_grad():
            (got,), want = graph(*args), model(*args).numpy()
        assert got.shape == want.shape and want.std() > step
        errors += np.abs(got - want).flatten().tolist()
    assert max(errors) < 1.01 * step
    assert np.mean(np.array(errors) > step / 100) <= share


@pytest.mark.parametrize(("engine", "stored"), [("x86", "int8"), ("qnnpack", "uint8")])
def test_static_model_runs_in_integer_kernels(engine, stored, tmp_path):
    if engine not in torch.backends.quantized.supported_engines:
        pytest.skip(f"this CPU has no {engine} engine")
    torch.backends.quantized.engine = engine
    activation = tq.MinMaxObserver.with_args(reduce_range=engine == "x86")
    qconfig = tq.QConfig(activation, tq.get_default_qconfig(engine).weight)
    model, inputs = calibrated(tq.fuse_modules(Residual().eval(), STEM), (3, 6, 6), qconfig), draws(3, 6, 6)
    graph = support.export(model, inputs[0], BATCH, verify=True)
    assert_within_a_step(graph, model, inputs, model.head.scale)
    assert weight_types(graph) == {stored}
    found = kernels(graph, tmp_path)
    assert {"QLinearConv", "QGemm", "QLinearAdd", "QLinearConcat", "QLinearGlobalAveragePool"} <= found
    assert not found & {*FLOAT_PRODUCTS, "If"}


@pytest.mark.parametrize(
    ("layer", "shape", "kernel"),
    [
        (lambda: nn.Conv1d(4, 6, 3, 2, 1, 2, padding_mode="reflect"), (4, 12), "QLinearConv"),
        (lambda: nn.Conv3d(2, 4, (1, 2, 3), (1, 2, 1), bias=False), (2, 3, 4, 5), "QLinearConv"),
        (lambda: nn.Linear(8, 6), (3, 2, 8), "QGemm"),
        (lambda: nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, groups=2), (4, 5), None),
        (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1), (4, 3, 3), None),
        (lambda: nn.BatchNorm2d(4), (4, 3, 3), None),
        (lambda: nn.LayerNorm(8), (4, 8), None),
        (lambda: nn.GroupNorm(2, 4), (4, 8), None),
        (lambda: nn.InstanceNorm1d(4, affine=True), (4, 8), None),
        (lambda: nn.PReLU(4), (4, 8), None),
        (nn.Hardswish, (4, 8), None),
        (nn.ELU, (4, 8), None),
    ],
)
def test_static_layer(layer, shape, kernel, tmp_path):
    model, inputs = calibrated(tq.QuantWrapper(layer()), shape), draws(*shape)
    graph = support.export(model, inputs[0], BATCH)
    assert_within_a_step(graph, model, inputs, float(model.module.scale), share=0.05)
    assert kernel is None or kernel in kernels(graph, tmp_path)


def test_bias_that_int32_cannot_hold():
    layer = nnq.Linear(4, 3)
    weight = torch.quantize_per_tensor(torch.zeros(3, 4), 1e-10, 0, torch.qint8)
    layer.set_weight_bias(weight, torch.tensor([3.0, -5.0, 0.5]))
    layer.scale, layer.zero_point = 0.1, 100
    support.round_trip(With(lambda layer, x: layer(q(x)).dequantize(), layer), draws(4)[:1])


def test_one_bias_for_weights_of_different_scales():
    weights, bias = (
        [WEIGHT, torch.quantize_per_tensor(WEIGHT.dequantize(), 0.05, 0, torch.qint8)],
        torch.ones(3),
    )

    def function(x):
        return [QF.linear(q(x, 0.0625, 60), weight, bias, 0.1, 100).dequantize() for weight in weights]

    support.round_trip(function, draws(6)[:1])


def written_through_a_view(x):
    whole = q(x)
    part = whole[:, 1:]
    part.relu_()
    whole[0] = 1.234
    return whole, part, F.hardsigmoid(q(x), inplace=True)


def on_either_grid(x):
    return [F.avg_pool2d(q(x) if x.sum() > 0 else q(x, 0.11, 100), 3)]


WEIGHT = torch.quantize_per_tensor(torch.linspace(-1, 1, 18).view(3, 6), 0.017, 0, torch.qint8)
SCALES, ZERO_POINTS = torch.tensor([0.1, 0.2, 0.03, 0.01]), torch.tensor([1, 2, 3, 100])
FUNCTIONS = {
    "made": lambda x: [
        torch.quantize_per_tensor(input=x, scale=0.1, zero_point=-3, dtype=torch.qint8),
        torch.quantize_per_tensor(x, 0.01, 3, torch.qint32),
        torch.quantize_per_channel(x, SCALES, ZERO_POINTS, 1, torch.quint8),
        torch.quantize_per_tensor(x, x.abs().max() / 100, torch.tensor(3), torch.qint8),
        torch.quantize_per_tensor_dynamic(x, torch.quint8, True),
        q(x).int_repr(),
    ],
    "asked": lambda x: [
        x * q(x).q_scale() + q(x).q_zero_point() + (q(x).dtype == torch.quint8) + 2 * q(x).is_quantized,
        q(x) > 0.3,
    ],
    "moved": lambda x: [
        *q(x).permute(0, 2, 1, 3).contiguous().view(2, -1)[:, 3:].chunk(2, 1),
        torch.cat([q(x), q(x, 0.0517, 3)], 1),
        F.interpolate(q(x), scale_factor=2),
        F.pad(q(x), (1, 1), value=0.5),
        q(x).topk(2).values,
        F.dropout(q(x), training=False).sigmoid(),
    ],
    "activated": lambda x: [
        *(f(q(x)) for f in (torch.sigmoid, torch.tanh, F.gelu, F.relu6, F.hardtanh, F.leaky_relu)),
        ops.softmax(q(x), 1, 0.0031, 0),
    ],
    "combined": lambda x: [
        ops.add(q(x), q(x.flip(1), 0.0517), scale=0.0713, zero_point=100),
        ops.mul_relu(q(x), q(x[:, :, :1, :1]), 0.07, 100),
        *(f(q(x), number) for f in (ops.add_scalar, ops.mul_scalar) for number in (0.5, -7.0)),
        QF.linear(q(x, 0.06, 60), WEIGHT, scale=0.1, zero_point=100),
    ],
    "written": written_through_a_view,
    "branched": on_either_grid,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_quantized_tensors(name):
    def function(x):
        return [y.dequantize() if y.is_quantized else y for y in FUNCTIONS[name](x)]

    x = torch.randn(2, 4, 3, 6)
    support.round_trip(function, [(x,), (-x,)])


def test_quantized_tensors_in_a_loop():
    def function(x):
        total, rows = q(x[0], 0.0517), []
        for row in x:
            total = ops.add(total, q(row), 0.0517, 120)
            rows.append(total)
        return torch.stack(rows).sigmoid().dequantize(), ops.cat(rows, 0, 0.0713, 100).dequantize()

    assert "Loop" in support.round_trip(function, draws(4), (BATCH,)).operators


def test_quantized_result_is_dequantized():
    x = torch.randn(8)
    np.testing.assert_array_equal(support.export(q, (x,), verify=True)(x)[0], q(x).dequantize())


@pytest.mark.parametrize("qconfig", [tq.default_dynamic_qconfig, tq.per_channel_dynamic_qconfig])
def test_dynamic_linear(qconfig, tmp_path):
    model = nn.Sequential(nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 4, bias=False))
    model = tq.quantize_dynamic(model, {nn.Linear: qconfig})
    x = torch.randn(2, 3, 16)
    inputs = [(x,), (x[:1].abs(),), (-x.abs(),), (x * 1e-4,), (x * 0,)]
    graph = support.round_trip(model, inputs, BATCH, verify=True)
    found = kernels(graph, tmp_path)
    assert "MatMulIntegerToFloat" in found and not found & FLOAT_PRODUCTS
    assert weight_types(graph) == {"int8"}


def test_float16_weights_stay_small():
    model = With(
        lambda gru, head, x: head(gru(x)[0]), nn.GRU(16, 8, 2, bidirectional=True), nn.Linear(16, 20)
    )
    model = tq.quantize_dynamic(model, dtype=torch.float16)
    graph = support.round_trip(model, draws(3, 16), (BATCH,))
    assert weight_types(graph, fewest=100) == {"float16"} and "GRU" in graph.operators


def test_dynamic_recurrent_layer():
    model = With(lambda gru, x: gru(x), nn.GRU(4, 6, 2, batch_first=True))
    inputs = [(torch.randn(2, 3, 4),), (torch.randn(1, 5, 4),)]
    graph = support.round_trip(tq.quantize_dynamic(model), inputs, (({0: "batch", 1: "time"},),))
    assert "MatMulInteger" in graph.operators


def test_dynamic_lstm_on_packed_sequences():
    def run(lstm, x, lengths):
        y, states = lstm(rnn.pack_padded_sequence(x, lengths))
        return rnn.pad_packed_sequence(y)[0], states

    model = tq.quantize_dynamic(With(run, nn.LSTM(4, 6, bidirectional=True)))
    support.round_trip(model, [(torch.randn(4, 3, 4), torch.tensor(n)) for n in ([4, 2, 1], [3, 3, 2])])


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_dynamic_cell(cell):
    model = tq.quantize_dynamic(With(lambda cell, x: cell(x, cell(x)), cell(4, 6)), {cell})
    support.round_trip(model, draws(4)[:1])


def test_embeddings():
    def converted(module, qconfig):
        module.qconfig = qconfig
        return getattr(nnq, type(module).__name__).from_float(module)

    model = With(
        lambda table, bag, ids, offsets: (table(ids), bag(ids, offsets), bag(ids.view(2, 3))),
        converted(nn.Embedding(20, 8), tq.float_qparams_weight_only_qconfig),
        converted(nn.EmbeddingBag(20, 8, mode="sum"), tq.float_qparams_weight_only_qconfig_4bit),
    )
    graph = support.round_trip(model, [(torch.randint(20, (6,)), torch.tensor([0, 2, 2])) for _ in range(2)])
    assert weight_types(graph, fewest=100) == {"uint8"}


@pytest.mark.parametrize(
    "convert", ["convert_fx", "convert_to_reference_fx", "_convert_to_reference_decomposed_fx"]
)
def test_graph_mode(convert, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 5)).eval()
    sample, inputs = torch.randn(64, 3, 4, 4), draws(3, 4, 4)
    mapping = tq.QConfigMapping().set_global(tq.default_per_channel_qconfig)
    observed = quantize_fx.prepare_fx(model, mapping, (sample,))
    observed(sample)
    step = float(
        [x for x in observed.children() if isinstance(x, tq.ObserverBase)][-1].calculate_qparams()[0]
    )
    model = getattr(quantize_fx, convert)(observed)
    graph = support.export(model, inputs[0], BATCH, verify=True)
    assert_within_a_step(graph, model, inputs, step)
    found = kernels(graph, tmp_path)
    assert {"QLinearConv", "QGemm"} <= found and not found & FLOAT_PRODUCTS
    assert weight_types(graph) <= {"int8", "uint8"}


def test_decomposed_operators_with_scales_from_the_data():
    decomposed = torch.ops.quantized_decomposed

    def function(x):
        results = []
        for choose in (decomposed.choose_qparams.tensor, decomposed.choose_qparams_symmetric.tensor):
            parameters = *choose(x, -100, 101, 1e-7, torch.int8), -100, 100, torch.int8
            levels = decomposed.quantize_per_tensor.tensor(x, *parameters)
            results += [*parameters[:2], decomposed.dequantize_per_tensor.tensor(levels, *parameters)]
        parameters = SCALES, ZERO_POINTS, 1, -1000, 1000, torch.int16
        levels = decomposed.quantize_per_channel(x, *parameters)
        return results, levels, decomposed.dequantize_per_channel(levels, *parameters)

    support.round_trip(function, [(torch.rand(3, 4) * spread - 0.3,) for spread in (1, 30)])


@pytest.mark.parametrize(
    ("engine", "version", "stored"), [("x86", 0, "int8"), ("x86", 1, "int8"), ("qnnpack", 1, "uint8")]
)
def test_training_with_observers_off(engine, version, stored, tmp_path):
    """With all 8 bits in both factors, int8 weights would overflow on a CPU without VNNI."""
    model = tq.QuantWrapper(nn.Conv2d(3, 4, 3))
    model, inputs = trained(model, (3, 5, 5), tq.get_default_qat_qconfig(engine, version)), draws(3, 5, 5)
    model.apply(tq.disable_observer)
    graph = support.export(model, inputs[0], BATCH, verify=True)
    assert_within_a_step(graph, model, inputs, float(model.module.activation_post_process.scale), share=0.05)
    assert "QLinearConv" in kernels(graph, tmp_path)
    assert weight_types(graph) == {stored} and not graph.state


@pytest.mark.parametrize(
    "make",
    [
        tq.FakeQuantize,
        tq.FusedMovingAvgObsFakeQuantize,
        tq.default_fused_per_channel_wt_fake_quant,
    ],
)
def test_observer_that_is_on_is_state(make):
    model = make().eval()
    model(torch.randn(3, 8))
    before = copy.deepcopy(model.state_dict())
    inputs = [(torch.randn(3, 8) * spread,) for spread in (1, 30, 2, 2)]
    graph = support.export(model, inputs[0], verify=True)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    support.assert_matches(graph, model, inputs)
    assert graph.state


def test_learnable_and_fractional_parameters():
    def function(x):
        learned = torch.tensor([0.07]), torch.tensor([3.4])
        return (
            torch._fake_quantize_learnable_per_tensor_affine(x, *learned, 0, 255, 1.0),
            torch._fake_quantize_learnable_per_channel_affine(x, SCALES, SCALES * 33, 1, -8, 7, 1.0),
            torch.fake_quantize_per_channel_affine(x, SCALES, SCALES * 33, 1, 0, 255),
        )

    support.round_trip(function, draws(4, 8)[:1])


def test_graph_that_is_still_being_calibrated():
    model, inputs = nn.Sequential(nn.Linear(4, 4)).eval(), draws(4)[:1]
    mapping = tq.QConfigMapping().set_global(tq.QConfig(tq.HistogramObserver, tq.default_weight_observer))
    support.round_trip(quantize_fx.prepare_fx(model, mapping, inputs[0]), inputs)


def tampered(graph, path, place, operand, change):
    """Saves the graph with one operand of one DequantizeLinear changed."""
    proto = copy.deepcopy(graph.proto)
    node = [node for node in proto.graph.node if node.op_type == "DequantizeLinear"][place]
    (old,) = (numpy_helper.to_array(x) for x in proto.graph.initializer if x.name == node.input[operand])
    proto.graph.initializer.append(numpy_helper.from_array(np.asarray(change(old), old.dtype), "changed"))
    node.input[operand] = "changed"
    onnx.save(proto, path)
    return path


def test_verification_allows_a_step_but_no_wrong_parameter(tmp_path):
    model = tq.QuantWrapper(nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 8)))
    model, args = calibrated(model, (2,)), (torch.randn(200, 2),)
    graph = support.export(model, args, verify=True)
    assert np.abs(graph(*args)[0] - model(*args).numpy()).max() > model.module[2].scale / 2
    for place in (0, -1):
        for operand, change in ((1, lambda scale: scale * 1.03), (2, lambda zero_point: zero_point + 1)):
            path = tampered(graph, tmp_path / "wrong.onnx", place, operand, change)
            report = exportsafe.verify(model, path, [args])
            assert not report and "differs in" in report.failure


def rescaled_in_a_loop(x):
    y = q(x)
    while y.dequantize().abs().max() < 9:
        y = ops.mul_scalar(y, 2.0)
    return y.dequantize()


def overwritten(x):
    y = q(x)
    y[0] = q(x, 0.5)[1]
    return y.dequantize()


@pytest.mark.parametrize(
    ("function", "line", "cure"),
    [
        (rescaled_in_a_loop, "mul_scalar", "carry it dequantized"),
        (overwritten, "y[0] =", "dequantize() the tensor"),
        (lambda x: ops.mul_scalar(q(x), x.sum().item()), "mul_scalar", "dequantize() the tensor"),
        (
            lambda x: torch.quantize_per_channel(x, SCALES, ZERO_POINTS, 1, torch.quint8)[0],
            "[0]",
            "dequantize()",
        ),
        (lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.quint4x2), "quint4x2", "use torch.quint8"),
    ],
)
def test_refusal_names_the_line(function, line, cure):
    with pytest.raises(exportsafe.ExportError) as raised:
        support.export(function, (torch.randn(2, 4),))
    assert line in raised.value.location.source and cure in raised.value.cure


@pytest.mark.parametrize(
    ("make", "cure", "apply_cure"),
    [
        (tq.default_per_channel_weight_fake_quant, "call the model once", lambda m, x: m(x)),
        (tq.default_fused_per_channel_wt_fake_quant, "call the model once", lambda m, x: m(x)),
        (tq.default_histogram_fake_quant, "disable_observer", lambda m, x: m.apply(tq.disable_observer)),
    ],
)
def test_cure_for_an_observer_works(make, cure, apply_cure):
    model, x = make().eval(), torch.randn(3, 2)
    with pytest.raises(exportsafe.ExportError, match=cure):
        support.export(model, (x,))
    apply_cure(model, x)
    support.round_trip(model, [(x,)])


def test_quantized_input_is_refused():
    with pytest.raises(exportsafe.ExportError, match="pass floats"):
        support.export(torch.dequantize, (q(torch.randn(3)),))
