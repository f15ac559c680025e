"""Models whose weights are meta or fake tensors, to be supplied after the export."""

import onnx
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

import exportsafe

X = torch.linspace(-2, 2, 24).reshape(2, 3, 4)


def export(model, args=(X,), f=None, **options):
    return exportsafe.export(model, args, f, **{"verbose": False, "verify": False, **options})


def input_names(path):
    return [value.name for value in onnx.load(path).graph.input]


class Indexed(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(4, 4)
        self.register_buffer("order", torch.tensor([2, 0, 1]))

    def forward(self, x):
        return self.cell(x)[0][:, self.order + 0] + torch.arange(4, device=x.device)


@pytest.mark.parametrize("without_data", [lambda: torch.device("meta"), FakeTensorMode])
def test_a_model_without_data(without_data, tmp_path):
    with without_data():
        model, x = Indexed(), torch.empty(2, 3, 4)
    with pytest.raises(ValueError, match=r"meta or fake tensor.*apply_weights"):
        export(model, (x,), tmp_path / "m.onnx")
    with pytest.warns(UserWarning, match="unverified, since meta and fake"):
        program = export(model, (x,), tmp_path / "m.onnx", export_params=False, verify=True)
    real = Indexed()
    assert set(input_names(tmp_path / "m.onnx")) == {"x", *real.state_dict()}
    program.apply_weights(real.state_dict())
    torch.testing.assert_close(program(X)[0], real(X))


def test_an_export_inside_a_fake_mode():
    with FakeTensorMode():
        program = export(nn.Linear(4, 2), (torch.empty(2, 3, 4),))
    real = nn.Linear(4, 2)
    program.apply_weights(real.state_dict())
    torch.testing.assert_close(program(X)[0], real(X))
