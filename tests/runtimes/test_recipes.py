"""Every recipe in every target's runtime. It is right there, or `export` refuses it at a line."""

import contextlib
import warnings

import pytest
import support
import torch
from runtimes import table

import exportsafe
from exportsafe.patterns.catalogue import catalogue
from exportsafe.runtime.session import providers_for
from exportsafe.workflows.opening import open_session

RECORDED = table.read()


def seeded(recipe):
    torch.manual_seed(0)
    return recipe.before().eval()


def outcome(recipe, target, runtime, path):
    providers = providers_for(runtime, None)  # a runtime that is missing fails the test
    torch.manual_seed(1)
    inputs = recipe.inputs()
    options = {"dynamic_shapes": recipe.dynamic_shapes, "target": target, "verbose": False}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = exportsafe.export(seeded(recipe), inputs[0], path, **options)
    except exportsafe.ExportError as error:
        assert error.location.file.endswith("_recipe.py") or error.location.callers, error
        assert error.cure
        return "refused"
    with contextlib.closing(open_session(path, providers, isolated=True)) as session:

        def graph(*args):
            tensors = [leaf for leaf in support.leaves(args) if isinstance(leaf, torch.Tensor)]
            return [support.array(x) for x in session.run(tensors)]

        support.assert_matches(graph, seeded(recipe), inputs, atol=1e-4)
    return "built" if any("built and not run" in note for note in program.report.notes) else "ok"


@pytest.mark.parametrize("column", table.COLUMNS)
@pytest.mark.parametrize("name", catalogue())
def test_recipe(name, column, tmp_path, record_property):
    found = outcome(catalogue()[name].recipe, *table.COLUMNS[column], tmp_path / "model.onnx")
    record_property("cell", (name, column, found))
    assert found != "refused" or RECORDED.get((name, column), "refused") == "refused"
