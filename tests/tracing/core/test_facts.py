"""A wrong proof deletes a branch, so every claim is checked at each small point that the path allows."""

import math

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from tracing.core.formulas import POINTS, conditions, integers, symbolic, value_at, values_at

from exportsafe.tracing.core.facts import Facts
from exportsafe.tracing.core.journal import Journal

INF = math.inf


def knowing(*assumptions):
    facts = Facts(Journal())
    for text in assumptions:
        facts.assume(symbolic(text))
    return facts


def follow(facts, path, witness):
    """Answers each condition as at `witness`. Returns the points that take the same path."""
    points = POINTS
    for text in path:
        if (truth := value_at(text, witness)) is not None:
            facts.assume(symbolic(text), truth)
            points = [point for point in points if value_at(text, point) is truth]
    return points


def check_integer(facts, text, points):
    expression, values = symbolic(text), values_at(text, points)
    low, high = facts.bounds(expression)
    assert low <= min(values) and max(values) <= high, text
    simplified = str(facts.simplify(expression))
    for point in points:
        assert value_at(text, point) in (None, value_at(simplified, point)), (text, simplified, point)


def check_condition(facts, text, points):
    if (claim := facts.decide(symbolic(text))) is not None:
        assert values_at(text, points) == {claim}, text


@settings(max_examples=150)
@given(st.lists(conditions(2), max_size=4), st.sampled_from(POINTS), integers(3), integers(1), conditions(2))
def test_every_claim_holds_wherever_the_assumptions_do(path, witness, first, second, question):
    facts = Facts(Journal())
    points = follow(facts, path, witness)
    for text in (first, second, "u1", "u2", "u3"):
        if value_at(text, witness) is not None:
            check_integer(facts, text, points)
    for text in (question, *path):
        if value_at(text, witness) is not None:
            check_condition(facts, text, points)
    same = f"Eq({first}, {second})"
    if value_at(same, witness) is not None and facts.equal(symbolic(first), symbolic(second)):
        assert values_at(same, points) == {True}


@settings(max_examples=100)
@given(st.sampled_from(POINTS), st.lists(st.integers(0, 4), min_size=6, max_size=6), integers(2))
def test_bounds_hold_where_every_symbol_has_a_range(witness, margins, text):
    assume(value_at(text, witness) is not None)
    facts, points = Facts(Journal()), POINTS
    for (name, value), below, above in zip(witness.items(), margins[:3], margins[3:], strict=True):
        facts.constrain(symbolic(name), value - below, value + above)
        points = [point for point in points if value - below <= point[name] <= value + above]
    check_integer(facts, text, points)


@settings(max_examples=60)
@given(st.sampled_from(["u2", "u3"]), integers(2), integers(2))
@example("u3", "FloorDiv(u1, 2)", "FloorDiv(u3, -2)")
@example("u2", "-3 - u1", "PythonMod(u2, -2)")
def test_a_symbol_may_be_replaced_by_what_it_equals(symbol, solution, text):
    equation = f"Eq({symbol}, {solution})"
    points = [point for point in POINTS if value_at(equation, point)]
    assume(values_at(text, points))
    check_integer(knowing(equation), text, points)


@pytest.mark.parametrize(
    "assumptions, question, answer",
    [
        ([], "Ge(PythonMod(u2, 3), 3)", False),
        ([], "Le(Min(u1, 5), u1)", True),
        ([], "Ge(Max(u1, u2), u2)", True),
        ([], "Eq((u1 + 1) * u3, u1 * u3 + u3)", True),
        (["Gt(u1, 8)"], "Ge(u1, 9)", True),
        (["Gt(u1, 8)"], "Lt(FloorDiv(u1, 3), 3)", False),
        (["Gt(u1, 8)"], "Gt(u1, 9)", None),
        (["Ne(u1, 0)"], "Ge(u1, 1)", True),
        (["Le(u2, 0)", "Ne(u2, 0)"], "Le(u2, -1)", True),
        (["Ne(u2, 0)"], "Ge(u2, 1)", None),
        (["Lt(u1, u3)"], "Le(u1 + 1, u3)", True),
        (["Lt(u1, u3)"], "Gt(2 * u1, 2 * u3)", False),
        (["Gt(u1 * u3, 0)"], "Gt(u3, 0)", True),
        (["Gt(u1 * u2, 0)"], "Gt(u2, -5)", None),
        (["Eq(u3, u1 + 1)", "Lt(u1, 4)"], "Le(u3, 4)", True),
        (["Gt(u3, 4)", "Eq(u3, u1)"], "Gt(u1, 4)", True),
        (["Eq(PythonMod(u1, 4), 0)"], "Ne(PythonMod(u1, 4), 0)", False),
        (["And(Gt(u1, 2), Lt(u2, 0))"], "Or(Lt(u1, 2), Gt(u2, 0))", False),
        (["Not(Or(Gt(u1, 2), Lt(u2, 0)))"], "Le(u1, 2)", True),
        (["Or(Gt(u1, 2), Lt(u2, 0))"], "Gt(u1, 2)", None),
        (["Or(Gt(u1, 2), Lt(u2, 0))"], "Or(Gt(u1, 2), Lt(u2, 0))", True),
    ],
)
def test_what_is_proven_and_what_stays_open(assumptions, question, answer):
    assert knowing(*assumptions).decide(symbolic(question)) is answer


@pytest.mark.parametrize(
    "assumptions, text, bounds",
    [
        (["Ge(3 * u1, 7)", "Le(3 * u1, 17)"], "u1", (3, 5)),
        (["Ge(-2 * u2, 3)"], "u2", (-INF, -2)),
        (["Ge(u2, -3)", "Le(u2, 2)", "Le(u1, 4)"], "u1 * u2", (-12, 8)),
        (["Ge(u2, -7)", "Le(u2, 7)"], "FloorDiv(u2, 2)", (-4, 3)),
        (["Ge(u2, -7)", "Le(u2, -1)", "Ge(u1, 1)"], "FloorDiv(u2, u1)", (-7, -1)),
        (["Ge(u1, 2)", "Le(u1, 3)"], "u1 * u1", (4, 9)),
        (["Le(u1, 4)"], "PythonMod(u2, u1)", (0, 3)),
        (["Le(u1, 9)"], "u1 - Min(u1, 5)", (0, 4)),
    ],
)
def test_bounds_are_tight(assumptions, text, bounds):
    assert knowing(*assumptions).bounds(symbolic(text)) == bounds


def test_an_equation_is_solved_for_its_youngest_symbol():
    facts = knowing("Eq(u1 + 2, u3)")
    assert facts.simplify(symbolic("u1 + u3")) == symbolic("2 * u1 + 2")
    facts.assume(symbolic("Eq(u1, 3)"))
    size = facts.simplify(symbolic("u3"))
    assert (type(size), size) == (int, 5)


@settings(max_examples=30)
@given(st.lists(conditions(1), max_size=2), st.lists(conditions(1), min_size=1, max_size=3), st.data())
def test_a_rollback_forgets_the_branch_and_keeps_what_came_before(before, branch, data):
    witness = data.draw(st.sampled_from(POINTS))
    questions = [symbolic(text) for text in (*before, *branch) if value_at(text, witness) is not None]
    sizes = [symbolic(name) for name in witness]

    def answers(facts):
        return [*map(facts.decide, questions), *map(facts.bounds, sizes), *map(facts.simplify, sizes)]

    journal = Journal()
    facts, unbranched = Facts(journal), Facts(Journal())
    follow(facts, before, witness)
    follow(unbranched, before, witness)
    with journal.watching(mark := journal.mark()):
        follow(facts, branch, witness)
        inside, learnt = answers(facts), journal.changes(mark)
        journal.rollback(mark)
        assert answers(facts) == answers(unbranched)
        journal.apply(learnt)
        assert answers(facts) == inside
