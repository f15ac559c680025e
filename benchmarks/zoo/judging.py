"""Builds one entry of a suite, exports it, and compares ONNX Runtime with eager."""

import copy
import time
import traceback

import support
import torch

import exportsafe
from zoo.cases import Unfit, describe, difference, is_within_rounding, with_first_of_ties

EXPORTERS = {"exportsafe": exportsafe.export, "stock": torch.onnx.export}
UNFIT = ("not buildable", "random", "constant")
TRIED = ("wrong", "fails to run", "timeout", "refused", "tie", "rounding", "right")  # the worst comes first


def export(exporter, model, inputs, dynamic_shapes=None):
    # By keyword, since a dict at the end of the positional arguments would be taken for the keywords.
    return EXPORTERS[exporter](
        model,
        (),
        kwargs={"inputs": copy.deepcopy(inputs)},
        dynamic_shapes=dynamic_shapes,
        dynamo=True,
        verbose=False,
    )


def _failure(verdict, error):
    root = error
    while root.__cause__ is not None and not isinstance(root, (exportsafe.ExportError, Unfit)):
        root = root.__cause__
    cause = str(getattr(root, "cause", root)).strip().partition("\n")[0][:240]
    return {
        "verdict": verdict,
        "cause": cause
        if isinstance(root, (exportsafe.ExportError, Unfit))
        else f"{type(root).__name__}: {cause}",
        "error": str(error),
        "traceback": "".join(traceback.format_exception(error)),
    }


def _left_open(model, inputs, got, expected):
    """The verdict, if eager itself does not define the result as closely as the comparison asks."""
    if not difference(got, with_first_of_ties(model, inputs)):
        return "tie"
    return "rounding" if is_within_rounding(model, inputs, got, expected) else None


def judge_case(case, exporter):
    try:
        program = export(exporter, case.model, case.inputs[0], case.dynamic_shapes)
    except Exception as error:
        return _failure("refused", error)
    try:
        graph = support.Graph(program)
    except Exception as error:
        return _failure("fails to run", error)
    outcome = {"verdict": "right"}
    for number, (inputs, expected) in enumerate(zip(case.inputs, case.expected, strict=True)):
        where = f"input {number} ({describe(inputs)})"
        try:
            got = graph(inputs)
        except Exception as error:
            outcome = _failure("fails to run", error) | {"error": f"{where}: {error}"}
            continue
        if problem := difference(got, expected):
            if verdict := _left_open(case.model, inputs, got, expected):
                outcome = {"verdict": verdict, "cause": f"input {number}: {problem}"}
                continue
            return {"verdict": "wrong", "cause": f"input {number}: {problem}", "error": f"{where}: {problem}"}
    return outcome


def judge(build, exporter, device):
    """Yields a record once the cases are built, and the worst case's at the end. No exporter only builds."""
    torch.manual_seed(0)
    start = time.process_time()
    try:
        cases = build()
        if device != "cpu":
            for case in cases:
                case.to(device)
    except Exception as error:
        yield _failure(error.verdict if isinstance(error, Unfit) else "not buildable", error)
        return
    built = {"build_seconds": round(time.process_time() - start, 2)}
    yield built | {"verdict": "built", "case": f"{cases[0].description}; {describe(cases[0].inputs[0])}"}
    if exporter:
        outcomes = [
            judge_case(case, exporter) | {"case": f"{case.description}; {describe(case.inputs[0])}"}
            for case in cases
        ]
        yield built | min(outcomes, key=lambda outcome: TRIED.index(outcome["verdict"]))
