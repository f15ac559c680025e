"""Every pattern's recipe: the symptom is real, and each cure gives a graph that equals eager."""

import functools
from importlib.util import find_spec

import pytest
import support
import torch

from exportsafe.patterns.catalogue import catalogue

PATTERNS = catalogue()
# A pattern without a recipe fails the first test, rather than the collection of all.
RECIPES = {name: p.recipe for name, p in PATTERNS.items() if find_spec(f"{p.module}_recipe")}
RELEASE = ".".join(torch.__version__.split(".")[:2])
# For each "slow" recipe: the operator that the stock graph loses its time in, and how many ours may have.
SLOW = {
    "bicubic-resize": ("Resize", 0),
    "embedding-bag": ("Loop", 0),
    "masked-assignment": ("ScatterND", 0),
    "one-hot": ("Cast", 1),  # the second is the one to int64
    "pixel-shuffle": ("Transpose", 0),
    "roll-shift": ("Concat", 0),
    "short-time-transform": ("STFT", 0),
    "slice-assignment": ("Transpose", 0),
    "static-scatter": ("ScatterND", 0),
}


def seeded(factory):
    torch.manual_seed(0)
    return factory().eval()


def assert_right(export, factory, recipe):
    torch.manual_seed(1)
    inputs = recipe.inputs()
    graph = export(seeded(factory), inputs[0], recipe.dynamic_shapes)
    support.assert_matches(graph, seeded(recipe.before), inputs, atol=1e-4)
    return graph


def error_text(error):
    return f"{type(error).__name__}: {error}\n{error_text(error.__cause__)}" if error else ""


@pytest.mark.parametrize("name", PATTERNS)
def test_export_cures_the_original(name):
    if name == "scripted-code" and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    recipe = PATTERNS[name].recipe
    export = functools.partial(support.export, verify=True, providers=support.PROVIDERS)
    graph = assert_right(export, recipe.before, recipe)
    if support.PROVIDERS == [support.CPU]:  # a pattern that is there for speed may leave other targets alone
        assert name in graph.applied
        assert set(recipe.operators) <= set(graph.operators)
        if recipe.outcome == "slow":
            operator, allowed = SLOW[name]
            assert graph.operators.count(operator) <= allowed


@pytest.mark.parametrize("name", [name for name, recipe in RECIPES.items() if RELEASE in recipe.fails_on])
def test_stock_exporter_still_shows_the_symptom(name):
    """When this fails, torch has mended the fault: take this release out of `fails_on`."""
    recipe = PATTERNS[name].recipe
    if recipe.outcome == "slow":
        operator, allowed = SLOW[name]
        assert assert_right(support.stock_export, recipe.before, recipe).operators.count(operator) > allowed
        return
    with pytest.raises(Exception) as raised:
        assert_right(support.stock_export, recipe.before, recipe)
    if recipe.outcome == "wrong":
        assert raised.type is AssertionError
    else:
        assert " ".join(recipe.symptom.split()) in " ".join(error_text(raised.value).split())


@pytest.mark.parametrize(
    ("name", "version"),
    [
        (name, version)
        for name, recipe in RECIPES.items()
        for version in ("after", "plain")
        if getattr(recipe, version)
    ],
)
def test_rewrite_exports_with_the_stock_exporter(name, version):
    if (name, version) == ("tensor-loop", "after") and torch.__version__ < "2.10":
        pytest.skip("this torch.onnx.export has no lowering of torch.while_loop")
    recipe = PATTERNS[name].recipe
    rewrite = getattr(recipe, version)
    graph = assert_right(support.stock_export, rewrite, recipe)
    graph.state = {}
    support.assert_matches(graph, seeded(rewrite), recipe.inputs(), atol=1e-4)
