"""An error says whose fault it is, how the line was reached, and what can be done."""

import ast
import ctypes
import importlib.util
import pickle
from pathlib import Path

import pytest
import support
import torch

import exportsafe
from exportsafe import source_files
from exportsafe.patterns.catalogue import catalogue

X = torch.tensor([1.0, -2.0, 3.0])


def refusal(model, *args, **options):
    with pytest.raises(exportsafe.ExportError) as raised:
        support.export(model, args or (X,), **options)
    return raised.value


def load(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_every_cited_pattern_exists():
    cited = set()
    for file in Path(exportsafe.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Call) and file.name != "legacy.py":
                name = ast.unparse(node.func).rpartition(".")[2]
                place = {"ExportError": 2, "FixedSize": 2, "report": 0, "Applied": 0}.get(
                    name, len(node.args)
                )
                given = [
                    *node.args[place : place + 1],
                    *(k.value for k in node.keywords if k.arg == "pattern"),
                ]
                cited |= {x.value for x in given if isinstance(x, ast.Constant) and x.value}
    assert "tensor-branch" in cited
    assert cited <= catalogue().keys()


def test_it_is_an_error_of_torchs_exporter():
    assert isinstance(refusal(lambda x: None), torch.onnx.OnnxExporterError)


def test_a_model_that_fails_eagerly_is_told_so():
    error = refusal(lambda x: x @ torch.ones(2))
    assert "the eager model fails on the example" in error.cause
    assert "torch.ones(2)" in error.location.source


def test_a_model_that_runs_eagerly_is_not_blamed():
    error = refusal(lambda x: x * len(pickle.dumps(x.sum().item() + len(x))))
    assert "the model runs eagerly, but exportsafe cannot trace this line" in error.cause


@pytest.mark.parametrize("in_branch", [False, True])
def test_a_fault_in_our_rule_is_ours_and_its_cure_works(monkeypatch, in_branch):
    def model(x):
        return x.trace() if not in_branch or x.sum() > 0 else x.sum()

    pattern = catalogue()["matrix-trace"]
    monkeypatch.setattr(pattern, "entries", [])
    pattern.rewrites(torch.ops.aten.trace.default)(torch.diagonal_scatter)
    error = refusal(model, torch.eye(2))
    assert "our fault" in error.cause
    assert "disable=['matrix-trace']" in error.cure
    assert "x.trace()" in error.location.source
    support.round_trip(model, [(torch.eye(2),)], disable=["matrix-trace"])


def test_a_fault_in_a_users_rule_is_theirs():
    pattern = exportsafe.Pattern("own-sine", "A title", "A cause.", "A cure.")
    pattern.rewrites(torch.ops.aten.sin.default)(lambda x: x.no_such_method())
    assert "the rule of your pattern 'own-sine'" in refusal(lambda x: x.sin()).cause


LIBRARY = """
def inner(x):
    return x.sum() if x.sum() > 0 else None

def outer(x):
    for _ in range(1):
        if x.ndim:
            return [inner(x), x]
"""


def test_a_place_in_a_library_comes_with_the_calls_that_led_there(tmp_path, monkeypatch):
    monkeypatch.setattr(source_files, "_INSTALLED", (str(tmp_path),))
    library = load(tmp_path / "library.py", LIBRARY)
    error = refusal(lambda x: library.outer(x))
    assert error.location.line == 3
    (own_file, _), (_, line) = error.location.callers
    assert (own_file, line) == (__file__, 8)
    assert "library.outer(x)" in str(pickle.loads(pickle.dumps(error))).partition("reached from:")[2]


@pytest.mark.parametrize("folder", ["numpy", "torch", "scipy/site-packages"])
def test_a_folders_name_does_not_matter(tmp_path, folder):
    text = "def model(x):\n    while x.max() > 1:\n        x = x / 2\n    return x\n"
    support.round_trip(load(tmp_path / folder / "model.py", text).model, [(X,), (X * 9,)])


@pytest.mark.parametrize("edit", [("2", "3"), ("'floor'", "'trunc'"), ("if x", "if not x")])
def test_a_file_that_changed_after_its_import_is_not_trusted(tmp_path, edit):
    text = "def model(x):\n    return x.div(2, rounding_mode='floor') if x.ndim else x\n"
    file = tmp_path / "site-packages" / "model.py"
    model = load(file, text).model
    file.write_text(text.replace(*edit))
    support.round_trip(model, [(X * 1.5,)])


def test_a_check_inside_torch_is_a_check_of_the_graph():
    def model(x, count):
        return x.expand(torch.broadcast_shapes((int(count), 1), x.shape)) * 2

    graph = support.round_trip(model, [(X, torch.tensor(n)) for n in (4, 2)])
    with pytest.raises(Exception, match="negative"):
        graph(X, torch.tensor(-1))


def test_an_extensions_operator_points_to_a_pattern_that_works():
    library = torch.library.Library("opaque", "DEF")
    library.define("cube(Tensor x) -> Tensor")
    library.impl("cube", lambda x: x**3, "CPU")
    error = refusal(lambda x: torch.ops.opaque.cube(x))
    assert "exportsafe.Pattern(...).rewrites('opaque::cube')" in error.cure
    exportsafe.Pattern("own-cube", "A title", "A cause.", "A cure.").rewrites("opaque::cube")(
        lambda x: x * x * x
    )
    support.round_trip(lambda x: torch.ops.opaque.cube(x), [(X,)])


def copy_in_c(x):
    y = torch.empty_like(x)
    ctypes.memmove(y.data_ptr(), x.data_ptr(), x.numel() * x.element_size())
    return y


def test_a_kernel_that_takes_addresses_points_to_a_pattern_that_works():
    error = refusal(lambda x: copy_in_c(x) + 1)
    assert "exportsafe.Pattern(...).intercepts(copy_in_c)" in error.cure
    exportsafe.Pattern("own-copy", "A title", "A cause.", "A cure.").intercepts(copy_in_c)(
        lambda x: x.clone()
    )
    support.round_trip(lambda x: copy_in_c(x) + 1, [(X,)], verify=True)


def test_addresses_may_be_compared():
    support.round_trip(lambda x: x * len({x.data_ptr(), x.data_ptr(), (x + 1).data_ptr()}), [(X,)])
