"""What is particular to onnxruntime-web, and naming a runtime to the other tools."""

import pytest
import torch
from torch import nn

import exportsafe
from exportsafe import cli


class Running(nn.Linear):
    def __init__(self):
        super().__init__(64, 64)
        self.total = torch.ones(64)

    def forward(self, x):
        assert x[0] > 0, "the first must be positive"
        assert x[1] > 0, "the second must be positive"
        self.total = self.total + super().forward(x)
        return self.total


@pytest.mark.parametrize(
    ("target", "runtime"), [("web", "wasm"), ("web", "webgpu"), ("openvino", "openvino")]
)
def test_load_carries_state_reads_external_weights_and_names_a_failed_check(target, runtime, tmp_path):
    model, x = Running().eval(), torch.ones(64)
    program = exportsafe.export(model, (x,), tmp_path / "m.onnx", target=target, verbose=False)
    assert program.report.provider in ("onnxruntime-web (wasm)", "OpenVINO")
    assert (tmp_path / "m.onnx.data").exists()
    loaded = exportsafe.load(tmp_path / "m.onnx", runtime=runtime)
    with torch.no_grad():
        for scale in (1, 2, 3):
            torch.testing.assert_close(loaded(x * scale), model(x * scale))
    with pytest.raises(RuntimeError, match="the second must be positive"):
        loaded(x.index_fill(0, torch.tensor(1), -1))


@pytest.mark.parametrize("runtime", ["wasm", "webgpu", "openvino", "tensorrt"])
def test_verify_tells_a_right_file_from_a_wrong_one(runtime, tmp_path, capsys):
    exportsafe.export(nn.ReLU(), (torch.ones(3),), tmp_path / "m.onnx", verify=False, verbose=False)
    arguments = [str(tmp_path / "m.onnx"), "--shape", "3", "--runtime", runtime]
    assert cli.main(["verify", "torch.nn:ReLU", *arguments]) == 0
    assert ("built and not run" in capsys.readouterr().out) == (runtime == "tensorrt")
    assert cli.main(["verify", "torch.nn:Tanh", *arguments]) == 1


def test_benchmark_runs_its_graphs_in_the_runtime(tmp_path):
    inputs = [(torch.ones(3),)]
    result = exportsafe.benchmark(nn.ReLU().eval(), nn.ReLU6().eval(), inputs, rounds=2, runtime="openvino")
    assert "OpenVINO" in repr(result)
    assert result.onnxruntime.speedup is not None
    with pytest.raises(ValueError, match="only builds engines"):
        exportsafe.benchmark(nn.ReLU(), nn.ReLU6(), inputs, runtime="tensorrt")


def test_an_interrupted_call_does_not_answer_the_next(tmp_path, monkeypatch):
    exportsafe.export(nn.ReLU(), (torch.ones(3),), tmp_path / "m.onnx", verify=False, verbose=False)
    loaded = exportsafe.load(tmp_path / "m.onnx", runtime="wasm")

    def interrupt(text):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("json.loads", interrupt)
        with pytest.raises(KeyboardInterrupt):
            loaded(torch.ones(3))
    with pytest.raises(RuntimeError, match="load the file again"):
        loaded(torch.zeros(3))
