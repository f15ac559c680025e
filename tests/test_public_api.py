"""What users depend on, held to a snapshot; and files from earlier releases, which must still open.

After a deliberate change, run `python tests/test_public_api.py` and read the diff of the snapshot.
It also writes this release's files into tests/released/, unless they are there.
"""

import contextlib
import dataclasses
import functools
import inspect
import io
import json
import tempfile
from pathlib import Path

import pytest
import torch

import exportsafe
import exportsafe.legacy
from exportsafe import cli
from exportsafe.cli.arguments import build_parser
from exportsafe.helpers import operator
from exportsafe.helpers.dicts import DictModel
from exportsafe.patterns.catalogue import catalogue
from exportsafe.runtime.report import Departure, OutputReport
from exportsafe.workflows.benchmark import Benchmark, Timing

RELEASED = Path(__file__).parent / "released"
SNAPSHOT = RELEASED / "public_api.json"


def signature(function):
    """Without annotations, whose text differs between Python versions."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def describe(thing):
    if not inspect.isclass(thing):
        return signature(thing)
    public = {name: member for name, member in vars(thing).items() if not name.startswith("_")}
    methods = {name: signature(member) for name, member in public.items() if inspect.isfunction(member)}
    return {"__init__": signature(thing.__init__), **methods} if "__init__" in vars(thing) else methods


def names_of(module, names):
    return {name: describe(getattr(module, name)) for name in names}


def command_line():
    (commands,) = (action.choices for action in build_parser()._actions if action.dest == "command")
    return {
        name: sorted(flag for action in parser._actions for flag in action.option_strings or [action.dest])
        for name, parser in commands.items()
    }


def json_fields(text):
    def paths(value, prefix):
        if isinstance(value, dict):
            return [path for key, item in value.items() for path in paths(item, (*prefix, key))]
        is_records = isinstance(value, list) and value and isinstance(value[0], dict)
        return paths(value[0], prefix) if is_records else [".".join(prefix)]

    return sorted(paths(json.loads(text), ()))


def command_json():
    with tempfile.TemporaryDirectory() as folder:
        commands = [["list"], ["explain", "dynamic-slice"]]
        commands.append(["export", "torch.nn:ReLU", "--shape", "2", "--no-verify", "-o", f"{folder}/m.onnx"])
        for command in commands:
            with contextlib.redirect_stdout(io.StringIO()) as output:
                assert cli.main([*command, "--json"]) == 0
            yield command[0], json_fields(output.getvalue())


def blank(record):
    return record(*(0 for _ in dataclasses.fields(record)))


@functools.cache
def public_api():
    report = exportsafe.Report(outputs=[blank(OutputReport)], departure=blank(Departure))
    results = report, exportsafe.Diagnosis([blank(exportsafe.Finding)]), Benchmark(*[blank(Timing)] * 2)
    operators = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("exportsafe::")]
    return {
        "exportsafe": names_of(exportsafe, sorted(set(exportsafe.__all__) - {"ops"})),
        "legacy": names_of(exportsafe.legacy, ["export", "locate"]),
        "dict_to_kwargs": {"export_options": signature(DictModel.export_options)},
        "command line": command_line(),
        "json": {type(result).__name__: json_fields(result.to_json()) for result in results},
        "command line json": dict(command_json()),
        "operators": sorted(str(torch._C._get_schema(name, "")) for name in operators),
        "ops": sorted(exportsafe.ops.__all__),
        "functions in saved programs": sorted(operator._ENTRIES),
        "patterns": [name for name, p in catalogue().items() if p.module.startswith("exportsafe.")],
    }


@pytest.mark.parametrize("part", json.loads(SNAPSHOT.read_text()) if SNAPSHOT.exists() else ["a snapshot"])
def test_the_api_is_as_released(part):
    assert list(losses(json.loads(SNAPSHOT.read_text())[part], public_api()[part])) == []


def losses(released, now):
    """What a program written against the release would miss. Names and optional keywords may be added."""
    if isinstance(released, dict):
        for name, old in released.items():
            yield from losses(old, now[name]) if name in now else [name]
    elif isinstance(released, list):
        yield from (item for item in released if item not in now)
    elif released != now:
        old, new = (text.removeprefix("(").removesuffix(")").split(", ") for text in (released, now))
        added = [parameter for parameter in new if parameter not in old]
        by_position = old[: old.index("*")] if "*" in old else old
        is_kept = [parameter for parameter in new if parameter in old] == old
        if not (is_kept and new[: len(by_position)] == by_position and all("=" in x for x in added)):
            yield f"{released} is now {now}"


@pytest.mark.parametrize(
    ("now", "is_lost"),
    [
        ("(a, b=1, *, c=2, d=3)", False),
        ("(a, d=3, b=1, *, c=2)", True),
        ("(a, b=1, *, c=2, d)", True),
        ("(a, b=2, *, c=2)", True),
        ("(a, b=1)", True),
    ],
)
def test_the_check_sees_a_changed_signature(now, is_lost):
    assert bool(list(losses({"f": "(a, b=1, *, c=2)"}, {"f": now}))) == is_lost


class Helpers(torch.nn.Module):
    def forward(self, x, scale):
        exportsafe.check(scale > 0, "scale must be positive")
        rows, count = exportsafe.compact(x, x[:, 0] > 0, 3, fill=-1.5, overflow="truncate")
        image = exportsafe.resize(x[None, None], scales=scale, mode="bilinear")
        return rows, count, exportsafe.pad_to(x, 8), image, exportsafe.ops.median(x, dim=1).values


class RunningTotal(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(2))

    def forward(self, batch, gain=2):
        self.total += batch["x"].sum(0) * gain
        return {"total": self.total.clone(), "rows": batch["x"].shape[0]}


@pytest.mark.parametrize("release", sorted(path.name for path in RELEASED.iterdir() if path.is_dir()))
class TestFilesOfARelease:
    def test_saved_program_runs(self, release):
        program = torch.export.load(RELEASED / release / "helpers.pt2").module()
        x, scale = torch.randn(6, 3), torch.tensor(1.5)
        torch.testing.assert_close(program(x, scale), Helpers()(x, scale))
        with pytest.raises(RuntimeError, match="scale must be positive"):
            program(x, -scale)

    def test_stateful_file_opens(self, release):
        loaded = exportsafe.load(RELEASED / release / "running_total.onnx")
        for _ in range(2):
            model = RunningTotal()
            for batch in ({"x": torch.randn(rows, 2)} for rows in (5, 1)):
                torch.testing.assert_close(loaded(batch, gain=2), model(batch, gain=2))
            loaded.reset()


def save_files(folder):
    """Run this on the oldest supported torch: a newer one's programs may not load there."""
    folder.mkdir()
    rows = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(
        Helpers(), (torch.ones(4, 3), torch.tensor(2.0)), dynamic_shapes=(rows, None)
    )
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds absolute paths
    torch.export.save(program, folder / "helpers.pt2")
    exportsafe.export(
        RunningTotal().eval(),
        ({"x": torch.ones(3, 2)},),
        folder / "running_total.onnx",
        kwargs={"gain": 2},
        dynamic_shapes={"batch": {"x": rows}, "gain": None},
        external_data=False,
    )


if __name__ == "__main__":
    SNAPSHOT.write_text(json.dumps(public_api(), indent=1) + "\n")
    if not (RELEASED / exportsafe.__version__).exists():
        save_files(RELEASED / exportsafe.__version__)
