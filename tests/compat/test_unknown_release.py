"""A torch that lacks an internal: importing and the helpers still work, and the rest says what is missing."""

import importlib.metadata
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest

import exportsafe
from exportsafe import patterns
from exportsafe.compat import compilers, releases
from exportsafe.patterns import catalogue

WITHOUT_AN_INTERNAL = """
    import sys

    import torch

    del torch._C._pop_torch_dispatch_stack
    import exportsafe

    heavy = [f"exportsafe.{part}" for part in ("tracing.core.trace", "capture", "patterns", "workflows")]
    print([name for name in sys.modules if name.startswith((*heavy, "onnxruntime"))])
    x = torch.arange(3)
    print(torch.ops.exportsafe.call.default.name(), exportsafe.pad_to(exportsafe.dynamic_slice(x, 0, 1), 3))
    print(exportsafe.while_loop(lambda x: x.sum() < 9, lambda x: (x * 2,), (x,)))
    from exportsafe import *

    try:
        export(torch.nn.ReLU(), (x,))
    except ExportError as error:
        print(error.cause, error.cure, sep="\\n")
"""


def test_import_and_helpers_survive_and_export_explains():
    command = [sys.executable, "-c", textwrap.dedent(WITHOUT_AN_INTERNAL)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    loaded, padded, looped, cause, cure = result.stdout.splitlines()
    assert (loaded, padded, looped) == ("[]", "exportsafe::call tensor([1, 2, 0])", "(tensor([0, 4, 8]),)")
    assert cause.startswith("exportsafe.export is off on torch 2.") and "_pop_torch_dispatch_stack" in cause
    assert cure.startswith("install torch")


def test_a_pattern_that_names_a_missing_operator_is_off_alone(tmp_path, monkeypatch):
    (tmp_path / "from_the_future.py").write_text(
        "import torch\nfrom exportsafe import Pattern\n"
        "Pattern('from-the-future', 'a', 'b', 'c').rewrites(torch.ops.aten.not_yet_invented.default)\n"
    )
    before = catalogue.catalogue()
    monkeypatch.setattr(patterns, "__path__", [*patterns.__path__, str(tmp_path)])
    catalogue._load.cache_clear()
    with pytest.warns(UserWarning, match=r"from_the_future is off on torch .*not_yet_invented"):
        assert catalogue.catalogue() == before


@pytest.mark.filterwarnings("error:.* is off on torch")
def test_no_pattern_is_off_on_this_release():
    catalogue._load.cache_clear()
    assert catalogue.catalogue()


def test_a_missing_registry_is_a_warning(monkeypatch):
    monkeypatch.delattr("onnxscript.function_libs.torch_lib.registration.torch_op")
    with pytest.warns(UserWarning, match=r"exporting the helpers .* is off on torch .*torch_op"):
        compilers.register_lowering("exportsafe::never", lambda x: x)


def test_lazy_names_behave_like_others():
    assert set(exportsafe.__all__) <= set(dir(exportsafe))
    assert not hasattr(exportsafe, "exprot")
    assert exportsafe.__version__ == importlib.metadata.version("exportsafe")


@pytest.mark.parametrize(("version", "is_old"), [("1.9.0", True), ("1.32.0", False), ("2.0.0.dev1", False)])
def test_an_old_runtime_is_suspected(monkeypatch, version, is_old):
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [SimpleNamespace(version=version)])
    assert (version in (releases.old_runtime_advice() or "")) == is_old
