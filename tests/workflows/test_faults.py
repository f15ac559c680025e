"""Faults that an export survives. Those of the file system are in graph/test_save.py."""

import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import support
import torch
from torch import nn

import exportsafe
from exportsafe.tracing.core.trace import Trace

X = torch.tensor([[1.0, -2.0, 3.0]])


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        while x.abs().sum() > 1:
            x = self.linear(x).tanh() / 4 if x.sum() > 0 else x / 3
        return x


def test_same_bytes_twice_and_no_absolute_path(tmp_path):
    model, files = Gated(), [tmp_path / name / "it's a mödel.onnx" for name in ("a b", '"c"')]
    for file in files:
        file.parent.mkdir()
        exportsafe.export(model, (X,), file, verbose=False, dynamic_shapes=({0: "bätch size"},))
    assert files[0].read_bytes() == files[1].read_bytes()
    assert os.path.dirname(__file__).encode() not in files[0].read_bytes()


def test_exception_in_forward_names_the_line_and_spares_the_next_export():
    def model(x):
        raise KeyError("no such head")

    with pytest.raises(exportsafe.ExportError, match="no such head") as raised:
        exportsafe.export(model, (X,))
    assert raised.value.location.source.startswith("raise KeyError")
    support.round_trip(Gated(), [(X,), (-X,)])


def test_missing_folder_is_reported_before_tracing(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        exportsafe.export(lambda x: 1 / 0, (X,), tmp_path / "absent" / "model.onnx")


def test_two_exports_at_once_beside_an_eager_thread():
    model, stop = Gated(), threading.Event()
    expected = model(X)

    def run_eagerly():
        calls = 0
        while not stop.wait(0.005):
            assert torch.equal(model(X), expected)
            calls += 1
        return calls

    with ThreadPoolExecutor(3) as pool:
        eager = pool.submit(run_eagerly)
        exports = [pool.submit(support.round_trip, model, [(X,), (-X,)], verify=True) for _ in range(2)]
        try:
            assert all("Loop" in export.result().operators for export in exports)
        finally:
            stop.set()
        assert eager.result() > 0


def test_training_mode_is_warned_of_and_changes_no_statistics():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout())
    with pytest.warns(UserWarning, match="training mode"):
        exportsafe.export(model, (torch.rand(8, 3),), verbose=False)
    assert model.training
    assert not model[0].running_mean.any()
    assert model[0].num_batches_tracked == 0


def test_nothing_of_a_trace_is_kept():
    def traces():
        gc.collect()
        return sum(type(thing) is Trace for thing in gc.get_objects())

    before = traces()
    for _ in range(3):
        exportsafe.export(Gated(), (X,), verbose=False, verify=False, dynamic_shapes=({0: "n"},))
    assert traces() <= before


def test_recursion_on_a_tensor_is_refused():
    def halve(x):
        return x if x.max() < 1 else halve(x / 2)

    with pytest.raises(exportsafe.ExportError, match="nested more than"):
        support.export(halve, (X,))
