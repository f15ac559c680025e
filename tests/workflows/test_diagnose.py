"""diagnose reports the lines that break the stock exporter, and no others."""

import inspect
import json
import random

import onnx
import pytest
import torch
from torch import nn

import exportsafe
from exportsafe.patterns.catalogue import catalogue


def marked(*things):
    """{line: pattern} for the lines that end in a comment such as `# blocker: tensor-branch`."""
    found = {}
    for thing in things:
        lines, first = inspect.getsourcelines(thing)
        marks = enumerate((line.partition("# blocker: ")[2].strip() for line in lines), first)
        found |= {number: mark for number, mark in marks if mark}
    return found


def reported(diagnosis):
    assert {finding.file for finding in diagnosis} <= {__file__}
    return {finding.line: finding.pattern for finding in diagnosis}


class Gate(nn.Module):
    def forward(self, x):
        level = x.mean()
        if level > 0:  # blocker: tensor-branch
            x = x * 2
        return x.tanh()


class FiveBlockers(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.gates = nn.Linear(3, 3), nn.ModuleList([Gate(), Gate()])

    def trim(self, x):
        half = x.shape[0] / 2
        keep = int(x.shape[0] * 0.7)  # blocker: symbolic-size
        return x.sum(0) * keep * half

    def solve(self, x):
        gram = x.T @ x + torch.eye(3)
        return torch.linalg.solve(gram, x.amax(0))  # blocker: linear-solve

    def entropy(self, p):
        logs = torch.log(p + 1e-8)  # blocker: exact-optimizer
        return (p * logs).sum()

    def offsets(self, steps):
        positive = torch.relu(steps)  # blocker: missing-kernel
        return positive + 1

    def forward(self, x, steps):
        y = self.project(x)
        for gate in self.gates:
            y = gate(y)
        return self.trim(y), self.solve(y), self.entropy(x.abs()), self.offsets(steps)


@pytest.fixture(scope="module")
def five():
    torch.manual_seed(0)
    model, args = FiveBlockers().eval(), (torch.randn(6, 3), torch.tensor([2, -1]))
    before = [x.clone() for x in (*args, *model.parameters(), torch.get_rng_state())], random.getstate()
    diagnosis = exportsafe.diagnose(model, args, dynamic_shapes=({0: "n"}, None))
    assert all(map(torch.equal, before[0], (*args, *model.parameters(), torch.get_rng_state())))
    assert random.getstate() == before[1]
    return diagnosis


def test_five_blockers_give_five_lines(five):
    assert len(five) == 5
    assert reported(five) == marked(Gate, FiveBlockers)
    assert [finding.kind for finding in five] == ["export", "wrong", "export", "wrong", "load"]
    assert all(finding.cured and not finding.unusual for finding in five)
    assert (five[0].module, five[1].module) == ("gates.0", "")
    assert five[0].source.startswith("if level > 0:")
    assert "with zeros" in five[3].evidence


def test_findings_print_and_convert(five):
    first, text = five[0], str(five)
    assert text.startswith(f"{__file__}:{first.line}: error: torch.onnx.export fails here [tensor-branch]\n")
    assert "5 findings; exportsafe.export cures 5." in text
    assert "if level &gt; 0:" in five._repr_html_()
    data = json.loads(five.to_json())
    assert (data["version"], data["ok"]) == (1, False)
    assert [exportsafe.Finding(**entry) for entry in data["findings"]] == list(five)


class Harmless(nn.Module):
    """Patterns apply to several of its lines, but the stock graph is right."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 3)

    def forward(self, x):
        y = nn.functional.max_pool2d(self.conv(x).relu(), 2).flatten(1)
        return y.amax(1) * (x.shape[0] / 2)


def test_a_model_that_exports_correctly_has_no_findings(capfd):
    steps, args = [], (torch.randn(2, 1, 6, 6),)
    diagnosis = exportsafe.diagnose(
        Harmless().eval(), args, dynamic_shapes=({0: "n"},), progress=steps.append
    )
    assert list(diagnosis) == []
    assert str(diagnosis).startswith("No findings")
    assert steps
    assert capfd.readouterr() == ("", "")


class Silent(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        best = x.argmax(1)  # blocker: nan-in-extremes
        self.total += 1  # blocker: model-state
        if x.shape[0] > 300:  # blocker: tensor-branch
            x = x[::2]
        return best, x.sum(0) + self.total


def test_silent_faults_come_with_the_input_that_shows_them():
    model = Silent().eval()
    diagnosis = exportsafe.diagnose(model, (torch.randn(4, 3),), dynamic_shapes=({0: "n"},))
    assert reported(diagnosis) == marked(Silent)
    extreme, state, branch = diagnosis
    assert extreme.unusual and "NaN" in extreme.evidence and "unusual values" in str(extreme)
    assert not state.unusual and "third call" in state.evidence
    assert "n=301" in branch.evidence
    assert model.total == 0


@torch.library.custom_op("exportsafe_diagnosis::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * torch.frombuffer(bytearray(x.numpy().tobytes()), dtype=x.dtype)


twice.register_fake(torch.empty_like)


def unconvertible(x):
    y = twice(x)  # blocker: any
    z = twice(y + 1)  # blocker: any
    return z if z.sum() > 0 else y  # blocker: tensor-branch


def test_it_goes_on_past_what_exportsafe_refuses_too():
    diagnosis = exportsafe.diagnose(unconvertible, (torch.randn(3),))
    assert list(reported(diagnosis)) == list(marked(unconvertible))
    assert [finding.cured for finding in diagnosis] == [False, False, True]
    assert diagnosis[0].cure and "needs no edit" not in str(diagnosis[0])
    assert diagnosis[2].cure == catalogue()["tensor-branch"].cure


def test_bad_arguments():
    with pytest.raises(exportsafe.ExportError, match="the eager model fails on the example"):
        exportsafe.diagnose(nn.Linear(3, 2), (torch.ones(4),))
    with pytest.raises(TypeError, match="dynamic_shape'"):
        exportsafe.diagnose(nn.ReLU(), (torch.ones(4),), dynamic_shape=None)
    with pytest.raises(TypeError, match="not str"):
        exportsafe.diagnose("model.py", (torch.ones(4),))


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3)
        self.norm.running_mean += 1

    def forward(self, x):
        x = self.conv(x)
        x = self.norm(x)
        y = (x + 1).sin().exp()  # blocker: sin()
        if y.sum() > 0:  # blocker: the If node
            y = y.sqrt()
        return y.mean(1)


@pytest.mark.parametrize(
    ("old", "new", "operation"), [("Sin", "Cos", "sin()"), ("Sqrt", "Neg", "the If node")]
)
def test_verify_names_the_first_operation_that_departs(old, new, operation):
    model, args = Layers().eval(), (torch.randn(1, 2, 7),)
    proto = exportsafe.export(model, args, verify=False, verbose=False).model_proto
    graphs = [proto.graph, *(a.g for node in proto.graph.node for a in node.attribute)]
    (node,) = (node for graph in graphs for node in graph.node if node.op_type == old)
    node.op_type = new
    onnx.checker.check_model(proto)
    report = exportsafe.verify(model, proto, [args])
    departure = report.departure
    assert (departure.file, marked(Layers)[departure.line], departure.operation) == (
        __file__,
        operation,
        operation,
    )
    assert f"{__file__}:{departure.line}" in repr(report)
    assert json.loads(report.to_json())["departure"]["line"] == departure.line


def test_verify_finds_the_layer_whose_weights_changed():
    model = nn.Sequential(Gate(), Harmless()).eval()
    args = (torch.rand(2, 1, 6, 6),)
    program = exportsafe.export(model, args, verify=False, verbose=False)
    proto = program.model_proto
    assert exportsafe.verify(model, proto, [args], variations=False).departure is None
    model[1].conv.bias.data += 1
    departure = exportsafe.verify(model, proto, [args]).departure
    assert departure.operation == "conv2d()"
    assert "self.conv(x)" in departure.source
