"""Every rule takes each call that its target takes, and means the same by each argument."""

import functools
import inspect

import pytest
import support
import torch
import torch.nn.functional as F

import exportsafe
from exportsafe.patterns.catalogue import rules
from exportsafe.tracing.aten.signatures import arguments_for, signatures_of

OPERATOR_RULES, FUNCTION_RULES = rules().operators, rules().functions
X = torch.arange(24.0).view(1, 2, 3, 4)


def label(target, rule):
    return f"{rule.pattern}: {getattr(target, '__qualname__', target)}"


def test_operator_rules_take_the_whole_schema():
    faults = []
    for operator, found in OPERATOR_RULES.items():
        arguments = operator._schema.arguments if operator is not None else ()
        positional = [argument.name for argument in arguments if not argument.kwarg_only]
        named = {argument.name: None for argument in arguments if argument.kwarg_only}
        for rule in found if operator is not None else ():
            try:
                inspect.signature(rule.function, follow_wrapped=False).bind(*positional, **named)
            except TypeError as error:
                faults.append(f"{label(operator, rule)}: {error}")
    assert not faults


def test_function_rules_get_each_argument_in_each_spelling():
    faults = []
    for target, found in FUNCTION_RULES.items():
        signatures = [
            s for s in signatures_of(target) if "out" not in s.parameters and "args" not in s.parameters
        ]
        if target is torch.sparse_coo_tensor:  # its overload without entries is torch's to take
            signatures = [s for s in signatures if "indices" in s.parameters]
        for rule, signature in ((rule, signature) for rule in found for signature in signatures):
            own = inspect.signature(rule.function)
            parameters = [p for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
            names = [parameter.name for parameter in parameters]
            calls = [(names[:count], {name: name for name in names[count:]}) for count in (len(names), 1)]
            respelled = [arguments_for(rule.function, target, *call) for call in calls]
            if None in respelled:
                faults.append(f"{label(target, rule)} does not take {names}")
            elif not any(p.kind is p.VAR_POSITIONAL for p in own.parameters.values()):
                first, second = (own.bind(*args, **kwargs).arguments for args, kwargs in respelled)
                assert first == second
    assert not faults


def test_function_rules_have_the_defaults_of_their_targets():
    faults = []
    for target, found in FUNCTION_RULES.items():
        theirs = inspect.signature(target).parameters if inspect.isfunction(target) else {}
        for rule in found:
            for name, ours in inspect.signature(rule.function).parameters.items():
                if name in theirs and theirs[name].default not in (ours.default, ours.empty):
                    faults.append(f"{label(target, rule)}: {name}")
    assert not faults


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "area", "nearest-exact"])
@pytest.mark.parametrize("amount", [{"scale_factor": 2}, {"size": (5, 7)}])
def test_upsample_modules(mode, amount):
    layer = torch.nn.Upsample(mode=mode, **amount)
    support.round_trip(layer, [(X,), (torch.randn(2, 2, 5, 3),)], ({0: "n", 2: "h", 3: "w"},), atol=1e-4)


def test_numpy_names_of_arguments():
    def model(x):
        return torch.chunk(x=x, chunks=2, axis=-1)[0], x.split(split_size=2, dim=1)[0]

    support.round_trip(model, [(X,), (torch.randn(1, 2, 3, 7),)], ({3: "w"},))


def scaled(values, gain=1.0, shift=0.0):
    return values * gain + shift


def test_a_users_rule_is_bound_by_the_targets_signature():
    pattern, seen = exportsafe.Pattern("own-scaled", "A title", "A cause.", "A cure."), []

    @pattern.intercepts(scaled)
    def rule(x, gain=1.0):
        seen.append(gain)
        return x * gain

    def model(x):
        calls = [functools.partial(scaled, gain=2.0, values=x), lambda: scaled(x, 3.0, 0.0)]
        return [each() for each in calls], scaled(x, 4.0, shift=1.0), F.relu(x)

    support.round_trip(model, [(X,)])
    assert set(seen) == {2.0, 3.0}  # it knows nothing of a shift, so it does not get that call
