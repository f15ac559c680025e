"""A user's own rules: their order, defining them again, and declining."""

import sys

import pytest
import support
import torch

import exportsafe
from exportsafe import rules, tracing
from exportsafe.patterns import catalogue
from exportsafe.rules import Pattern, Tier, called_operator, decline, operator_name, recall, remember

X = torch.arange(4.0).view(2, 2)


def own(name="own-rule"):
    return Pattern(name, "A title", "A cause.", "A cure.")


def applied(model=torch.trace):
    return support.round_trip(model, [(X,)]).applied


def diagonal_sum(x):
    return x[0, 0] + x[1, 1]


@pytest.mark.parametrize(
    ("priority", "first"), [(0, "own-rule"), (-1, "matrix-trace"), (Tier.FALLBACK, "matrix-trace")]
)
def test_a_users_rule_comes_first_unless_its_priority_is_negative(priority, first):
    own().rewrites("trace", priority=priority)(diagonal_sum)
    assert applied() & {"own-rule", "matrix-trace"} == {first}


def test_a_users_rule_comes_before_the_first_tier():
    own().rewrites("rand")(lambda size, **options: decline("never"))
    order = [rule.pattern for rule in catalogue.rules().operators[torch.ops.aten.rand.default]]
    assert order[:2] == ["own-rule", "seeded-draws"]


@pytest.mark.parametrize(("priority", "first"), [(3, "own-a"), (7, "own-b"), (Tier.IDIOM, "own-b")])
def test_the_higher_number_is_asked_first(priority, first):
    own("own-a").rewrites("trace", priority=5)(diagonal_sum)
    own("own-b").rewrites("trace", priority=priority)(diagonal_sum)
    assert applied() & {"own-a", "own-b"} == {first}


def test_a_pattern_that_is_defined_again_replaces_the_earlier_one():
    own().rewrites("trace")(lambda x: x.sum() * 0)
    own().rewrites("trace")(diagonal_sum)
    assert "own-rule" in applied()


def test_a_rule_whose_cell_runs_again_replaces_the_earlier_one():
    notebook = {"__name__": "__main__", "PATTERN": own()}
    for result in ("x.sum() * 0", "x[0, 0] + x[1, 1]"):
        exec(f"@PATTERN.rewrites('trace')\ndef trace(x):\n    return {result}", notebook)
    assert "own-rule" in applied()


def test_a_built_in_id_is_refused():
    with pytest.raises(ValueError, match="already a pattern 'matrix-trace' in exportsafe"):
        own("matrix-trace")
    assert "matrix-trace" in applied()


def test_a_built_in_id_is_refused_once_the_catalogue_loads(monkeypatch):
    monkeypatch.delitem(sys.modules, catalogue.PATTERNS.pop("matrix-trace").module)
    catalogue._load.cache_clear()
    own("matrix-trace")
    with pytest.raises(ValueError, match="already a pattern 'matrix-trace' in exportsafe"):
        catalogue.catalogue()
    assert catalogue.catalogue()["matrix-trace"].is_built_in  # the next attempt needs no restart


def test_a_declined_call_goes_to_the_next_rule():
    own().rewrites("trace")(lambda x: decline("it is too small"))
    assert applied() & {"own-rule", "matrix-trace"} == {"matrix-trace"}


def test_the_reason_is_in_the_error_when_nothing_else_takes_the_operator():
    library = torch.library.Library("own", "FRAGMENT")
    library.define("opaque(Tensor x) -> Tensor")
    library.impl("opaque", torch.neg, "CPU")
    own().rewrites("own::opaque")(lambda x: decline("it takes vectors only"))
    with pytest.raises(exportsafe.ExportError, match="own-rule declines: it takes vectors only"):
        support.export(lambda x: torch.ops.own.opaque(x), (X,))


def test_a_built_in_rules_reason_is_in_the_error():
    def model(x, lengths):
        return torch.segment_reduce(x, "sum", lengths=lengths, axis=1)

    with pytest.raises(exportsafe.ExportError, match="declines: the segments must lie along axis 0"):
        support.export(model, (X, torch.ones(2, 2, dtype=torch.int64)))


def test_a_rule_knows_its_operator_and_recalls_by_value():
    seen = []

    @own().rewrites("sin cos")
    def rule(x):
        seen.append((operator_name(), recall("seen", x)))
        remember("seen", x, result=operator_name())
        return called_operator()(x)

    applied(lambda x: (x.sin(), x.cos(), (x + 1).cos()))
    assert seen[:3] == [("sin", None), ("cos", "sin"), ("cos", None)]


def test_every_built_in_name_is_an_operator():
    """A name that is not loaded is passed over, so a misspelt one would be a rule that never applies."""
    if not torch.__version__.startswith("2.13"):
        pytest.skip("other releases lack a few of the operators")
    names = [x for pattern in catalogue.catalogue().values() for x in pattern.targets if isinstance(x, str)]
    assert not [name for name in names if name.startswith("aten::") and catalogue._resolve(name) is None]


def test_the_names_released_in_tracing_are_those_of_rules():
    assert len(tracing.__all__) == 18
    assert all(getattr(tracing, name) is getattr(rules, name) for name in tracing.__all__)
