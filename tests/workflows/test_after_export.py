"""Our files after ONNX Runtime's quantizers and float16 converter: verified, loaded, timed and profiled."""

import inspect
import json

import onnx
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

import exportsafe
from exportsafe.cli import main
from exportsafe.workflows.benchmarking.profiling import own_times

X = torch.randn(8, 64, generator=torch.Generator().manual_seed(0))
INPUTS = [({"x": X, "shift": X[0]},)]
# For each tool, a tolerance that its file meets.
ATOL = {"dynamic": 0.1, "static": 0.3, "4-bit": 1.0, "float16": 0.02, "float16-inside": 0.02}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Parameter(torch.randn(64, 64) / 8) for _ in range(2))
        self.bias = nn.Parameter(torch.randn(64))

    def forward(self, batch):
        hidden = batch["x"] @ self.first
        hidden = nn.functional.gelu(hidden + self.bias)
        return {"y": hidden @ self.second - batch["shift"], "rows": len(hidden)}


def line_of(cls, text):
    lines, first = inspect.getsourcelines(cls)
    return f"test_after_export.py:{first + next(n for n, line in enumerate(lines) if text in line)}"


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, path, *tensors):
        names = [value.name for value in onnx.load(path).graph.input]
        self.feeds = iter([{name: x.numpy() for name, x in zip(names, tensors, strict=False)}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Net().eval()


@pytest.fixture(scope="module")
def files(model, tmp_path_factory):
    """By tool. Those named "bare ..." have lost the model's and the nodes' metadata."""
    folder = tmp_path_factory.mktemp("converted")
    files = {name: folder / f"{name}.onnx" for name in ("float32", *ATOL)}
    source = files["float32"]
    exportsafe.export(model, INPUTS[0], source, dynamic_shapes=({"x": {0: "rows"}, "shift": None},))
    quantization.quantize_dynamic(source, files["dynamic"])
    quantization.quantize_static(source, files["static"], Calibration(source, X, X[0]))
    four_bits(source, files["4-bit"])
    for name, keep in (("float16", False), ("float16-inside", True)):
        onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=keep), files[name])
    for name, path in list(files.items()):
        proto = onnx.load(path)
        for owner in (proto, *proto.graph.node):
            del owner.metadata_props[:]
        files[f"bare {name}"] = folder / f"bare {name}.onnx"
        onnx.save(proto, files[f"bare {name}"])
    return files


@pytest.mark.parametrize("bare", ["", "bare "])
@pytest.mark.parametrize("tool", ATOL)
def test_a_converted_file_is_verified_with_a_tolerance(model, files, tool, bare):
    file = files[bare + tool]
    report = exportsafe.verify(model, file, INPUTS)
    assert not report and "pass atol and rtol" in str(report)
    report = exportsafe.verify(model, file, INPUTS, atol=ATOL[tool])
    assert report and report.variations > 10, report
    assert any("calibrated" in note for note in report.notes) == (tool == "static")
    assert not exportsafe.verify(model, file, INPUTS, atol=report.outputs[0].error * 0.9)


@pytest.mark.parametrize("tool", ATOL)
def test_a_converted_file_loads(model, files, tool):
    want, got = model(*INPUTS[0]), exportsafe.load(files[tool])(*INPUTS[0])
    assert got["rows"] == 8 and got["y"].dtype == (torch.float16 if tool == "float16" else torch.float32)
    torch.testing.assert_close(got["y"].float(), want["y"], atol=ATOL[tool], rtol=0)
    assert torch.equal(exportsafe.load(files[f"bare {tool}"])(X, X[0])[0], got["y"])


def four_bits(source, file, **options):
    quantizer = MatMulNBitsQuantizer(str(source), block_size=32, **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(file))


def float16(source, file, nodes_to_exclude):
    onnx.save(convert_float_to_float16(onnx.load(source), node_block_list=nodes_to_exclude), file)


@pytest.mark.parametrize(
    ("tool", "x", "suffix"),
    [
        (quantization.quantize_dynamic, X[None], ""),
        (quantization.quantize_dynamic, X, "_MatMul"),
        (four_bits, X[None], ""),
        (float16, X[None], ""),
    ],
)
def test_a_layer_is_left_out_by_its_modules_path(tool, x, suffix, tmp_path):
    source, file = tmp_path / "float32.onnx", tmp_path / "mixed.onnx"
    exportsafe.export(nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 128)).eval(), (x,), source)
    kept = [node.name + suffix for node in onnx.load(source).graph.node if node.name.startswith("2/")]
    tool(source, file, nodes_to_exclude=kept)
    weights = map(onnx.numpy_helper.to_array, onnx.load(file).graph.initializer)
    assert [w.size for w in weights if w.dtype == "float32" and w.size >= 64 * 32] == [32 * 128]


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(64))

    def forward(self, x):
        self.total += x.mean(0)
        return x + self.total


def test_state_that_a_quantizer_took_for_a_weight_is_named_with_its_cure(tmp_path):
    source, file = tmp_path / "total.onnx", tmp_path / "int8.onnx"
    exportsafe.export(Total().eval(), (X,), source)
    quantization.quantize_static(source, file, Calibration(source, X))
    assert "no input 'state_in.total'" in exportsafe.verify(Total(), file, [(X,)], atol=1).failure
    with pytest.raises(ValueError, match="nodes_to_exclude"):
        exportsafe.load(file)

    readers = [node.name for node in onnx.load(source).graph.node if "state_in.total" in node.input]
    quantization.quantize_static(source, file, Calibration(source, X), nodes_to_exclude=readers)
    assert exportsafe.verify(Total().eval(), file, [(X,)], atol=0.1)


def test_files_are_timed_beside_each_other(model, files):
    names = ["dynamic", "bare float16", "bare float32"]
    reordered = [({"shift": X[0], "x": X},)]
    result = exportsafe.benchmark(str(files["float32"]), [files[name] for name in names], reordered, rounds=2)
    first, int8, half, same = result.entries
    verified = exportsafe.verify(model, files["dynamic"], INPUTS, atol=1, variations=False).outputs[0]
    assert (int8.error, int8.relative_error) == pytest.approx((verified.error, verified.relative_error), 0.01)
    assert 0 == same.error < half.error < int8.error
    assert int8.size < half.size < first.size and first.speedup is None
    assert (result.onnxruntime.rewrite, result.onnxruntime.speedup) == (int8.seconds, int8.speedup)
    assert json.loads(result.to_json())["entries"][1]["error"] == int8.error
    assert f"{int8.error:.2g}" in str(result).splitlines()[2]


def test_a_tolerance_binds_a_quantized_file(files):
    pair = files["float32"], files["dynamic"]
    assert exportsafe.benchmark(*pair, INPUTS, rounds=2, atol=0.1).atol == 0.1
    with pytest.raises(ValueError, match=r"dynamic.onnx disagrees with .* 'y' .* beyond atol=0.001"):
        exportsafe.benchmark(*pair, INPUTS, atol=0.001)


def test_a_file_is_timed_beside_a_model(model, files):
    for sides in ((model, files["float16"]), (files["float16"], model)):
        entries = exportsafe.benchmark(*sides, INPUTS, rounds=2).entries
        assert [entry.eager is not None for entry in entries] == [side is model for side in sides]
        assert 0 < entries[1].error < ATOL["float16"]
    torch.manual_seed(1)
    with pytest.raises(ValueError, match="disagrees with the original"):
        exportsafe.benchmark(Net(), files["float32"], INPUTS)


def test_outputs_of_two_files_are_paired_by_name(files, tmp_path):
    proto = onnx.load(files["bare float32"])
    proto.graph.output.reverse()
    onnx.save(proto, tmp_path / "swapped.onnx")
    assert (
        not exportsafe.benchmark(files["float32"], tmp_path / "swapped.onnx", INPUTS, rounds=2)
        .entries[1]
        .error
    )


def test_bad_requests_to_benchmark(files, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(files["dynamic"].read_bytes()[:50])
    for other, inputs, options, error, words in [
        (tmp_path / "missing.onnx", INPUTS, {}, FileNotFoundError, "No such ONNX file"),
        (tmp_path / "cut.onnx", INPUTS, {}, ValueError, "cut.onnx cannot be run"),
        (3, INPUTS, {}, TypeError, "a model or the path"),
        ([], [(X,)], {}, ValueError, "takes 2 inputs"),
        ([], [(X.long(), X[0])], {}, ValueError, "the graph takes torch.float32"),
        ([], INPUTS, {"slowest": -1}, ValueError, "slowest must"),
        ([], INPUTS, {"slowest": True}, TypeError, "slowest must"),
        ([], INPUTS, {"rtol": -1}, ValueError, "rtol must"),
    ]:
        with pytest.raises(error, match=words):
            exportsafe.benchmark(files["float32"], other, inputs, **options)


def profile(file, inputs):
    return exportsafe.benchmark(file, [], inputs, rounds=2, slowest=1000).entries[0].slowest


@pytest.mark.parametrize("name", ["float32", "dynamic", "static", "4-bit", "float16", "bare dynamic"])
def test_nodes_keep_their_lines_through_tools_and_fusions(files, name):
    nodes = profile(files[name], INPUTS)
    products = {node.source for node in nodes if "MatMul" in node.op or "Gemm" in node.op}
    assert products == {line_of(Net, "self.first\n"), line_of(Net, "@ self.second")}
    assert all(node.source for node in nodes)
    assert [node.seconds for node in nodes] == sorted((node.seconds for node in nodes), reverse=True)
    names = {node.name for node in onnx.load(files[name]).graph.node}
    assert all(node.name in names for node in nodes if not node.is_near)
    # Without a float16 kernel, ONNX Runtime spells Gelu out.
    (gelu,) = (node for node in nodes if "Gelu" in node.op or node.op == "Erf")
    assert (gelu.source, gelu.is_near) == (line_of(Net, "gelu("), False) and "Gelu_" in gelu.name


class Repeats(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(16, 16, 3, padding=1)

    def forward(self, x):
        y = self.conv(x)
        y = y.relu()
        for _ in range(len(x)):
            y = y.sin()
        return y


def test_convolutions_and_loops_are_traced_to_their_lines(tmp_path):
    x = torch.randn(3, 16, 8, 8)
    exportsafe.export(Repeats().eval(), (x,), tmp_path / "m.onnx", dynamic_shapes=({0: "n"},))
    nodes = {node.op.removeprefix("Fused"): node for node in profile(tmp_path / "m.onnx", [(x,), (x[:2],)])}
    assert (nodes["Conv"].source, nodes["Conv"].is_near) == (line_of(Repeats, "self.conv(x)"), False)
    assert (nodes["Sin"].source, nodes["Sin"].calls, nodes["Loop"].calls) == (line_of(Repeats, "sin"), 5, 2)


def test_the_stock_exporters_lines_are_read_and_none_are_made_up(tmp_path):
    x = torch.randn(2, 16, 8, 8)
    torch.onnx.export(Repeats().eval(), (x,), tmp_path / "m.onnx", dynamo=True, verbose=False)
    lines = {node.op.removeprefix("Fused"): node.source for node in profile(tmp_path / "m.onnx", [(x,)])}
    assert (lines["Conv"], lines["Sin"]) == (line_of(Repeats, "self.conv(x)"), line_of(Repeats, "sin"))

    text = '<ir_version: 10, opset_import: ["" : 18]> g (float[n, m] x) => (float[n, m] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "plain.onnx")
    assert [(node.op, node.source) for node in profile(tmp_path / "plain.onnx", [(X,)])] == [("Neg", None)]


def test_a_subgraphs_time_is_not_counted_twice():
    spans = [("a", 0, 5), ("c", 12, 3), ("if", 11, 6), ("b", 18, 2), ("loop", 10, 15), ("a", 30, 1)]
    events = [
        {"cat": "Node", "name": f"{name}_kernel_time", "ts": start, "dur": length, "args": {"op_name": "Op"}}
        for name, start, length in spans
    ]
    (times,) = own_times(events, calls=1)
    expected = {"a": [5, 1], "c": [3], "if": [3], "b": [2], "loop": [7]}
    assert {name: runs for (name, _), runs in times.items()} == expected


@pytest.fixture
def run(files, capsys, monkeypatch):
    monkeypatch.chdir(files["float32"].parent)
    torch.save(INPUTS[0][0], "batch.pt")
    return lambda line: (main(line.split()), "".join(capsys.readouterr()))


def test_bench_takes_files(run):
    status, out = run("bench float32.onnx dynamic.onnx float16.onnx --inputs batch.pt --rounds 2 --json")
    assert (status, [bool(entry["error"]) for entry in json.loads(out)["entries"]]) == (
        0,
        [False, True, True],
    )
    status, out = run("bench float32.onnx --shape 3,64 --shape 64 --rounds 2 --slowest 99")
    assert status == 0 and line_of(Net, "gelu(") in out
    status, out = run("bench float32.onnx dynamic.onnx --inputs batch.pt --atol 1e-4")
    assert status == 1 and out.startswith("Mismatch: dynamic.onnx disagrees with float32.onnx")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("bench float32.onnx dynamic.onnx", "--shape ROWS,64:float32 --shape 64:float32"),
        ("bench float32.onnx missing.onnx --shape 3", "missing.onnx: no such file"),
        ("bench float32.onnx --shape 3", "float32.onnx cannot be run"),
        ("bench float32.onnx --weights batch.pt", "are for models"),
        ("bench float32.onnx --atol nan", "'nan' is no tolerance"),
        ("verify torch:neg float32.onnx --rtol=-1", "'-1' is no tolerance"),
        ("export torch:neg -o m.onnx --atol much", "'much' is no tolerance"),
    ],
)
def test_misuse_on_the_command_line(run, line, words):
    status, out = run(line)
    assert status == 2 and words in out


def test_the_commands_take_a_tolerance_and_a_files_own_shapes(run):
    status, out = run("export torch.nn:Tanh --shape 50 -o tanh.onnx --rtol 0.01 --json")
    assert (status, json.loads(out)["report"]["rtol"]) == (0, 0.01)
    onnx.save(convert_float_to_float16(onnx.load("tanh.onnx")), "half.onnx")
    statuses = [
        run(f"verify torch.nn:Tanh half.onnx --shape 50 {x}")[0] for x in ("", "--atol 1e-2", "--atol 1e-6")
    ]
    assert statuses == [1, 0, 1]
    assert run("bench half.onnx tanh.onnx --rounds 2")[0] == 0
    assert run("bench tanh.onnx torch.nn:Tanh --shape 50 --rounds 2")[0] == 0
