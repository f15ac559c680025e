"""Whatever a path changes, a rollback gives back a deep copy taken at the mark."""

import collections
import copy
import types

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from exportsafe.tracing.core.journal import UNBOUND, Box, Entry, Journal, Variable


class Slotted:
    __slots__ = ("a", "b", "c")


class World:
    """One of each kind of place. Its methods tell the journal of a change as the tracer does."""

    def __init__(self):
        self.journal = Journal()
        self.box, self.cell, self.globals = Box(0, 0), types.CellType(), {"a": 0}
        self.sequences = [[0, 1], collections.deque([0, 1], maxlen=3)]
        self.mappings = [{"a": 0, "b": 1}, collections.OrderedDict(a=0, b=1)]
        self.set, self.array = {0, 1}, np.zeros(3)
        self.owners = [types.SimpleNamespace(a=0), Slotted(), type("Class", (), {"a": 0}), torch.nn.Module()]

    def state(self):
        return copy.deepcopy(
            {
                "box": self.box.value,
                "variable": self.cell.cell_contents if self.cell != types.CellType() else "unset",
                "globals": self.globals,
                "sequences": [list(items) for items in self.sequences],
                "mappings": [list(mapping.items()) for mapping in self.mappings],
                "set": self.set,
                "array": self.array.tolist(),
                "attributes": [[getattr(owner, key, None) for key in "abc"] for owner in self.owners],
            }
        )

    def assign(self, which, key, number):
        places = [self.box, Variable(self.cell, "x", 0), Entry(self.globals, key)]
        self.journal.set(places[which % 3], UNBOUND if number == 0 and which % 3 else number)

    def change_sequence(self, which, key, number):
        self.journal.touch_items(items := self.sequences[which % 2])
        {"a": lambda: items.append(number), "b": items.reverse, "c": items.clear}[key]()

    def change_mapping(self, which, key, number):
        self.journal.touch_items(mapping := self.mappings[which % 2])
        if number == 0:
            mapping.pop(key, None)
        else:
            mapping[key] = mapping.pop(key, 0) if number == 1 else number

    def change_set(self, which, key, number):
        self.journal.touch_items(self.set)
        self.set ^= {number}

    def change_array(self, which, key, number):
        self.journal.touch_items(part := self.array[which % 3 :])
        part += number

    def change_attribute(self, which, key, number):
        self.journal.touch_attribute(owner := self.owners[which], key)
        if number == 0 and hasattr(owner, key):
            delattr(owner, key)
        else:
            setattr(owner, key, number)


KINDS = ["assign", "change_sequence", "change_mapping", "change_set", "change_array", "change_attribute"]
CHANGES = st.tuples(st.sampled_from(KINDS), st.integers(0, 3), st.sampled_from("abc"), st.integers(0, 3))


def scripts(depth):
    """Changes, and branches: the scripts of their paths, and whether the last path is then applied."""
    if depth == 0:
        return st.lists(CHANGES, max_size=5)
    branch = st.tuples(st.just("branch"), st.lists(scripts(depth - 1), min_size=1, max_size=2), st.booleans())
    return st.lists(CHANGES | branch, max_size=5)


def play(world, script):
    for kind, *arguments in script:
        if kind == "branch":
            play_branch(world, *arguments)
        else:
            getattr(world, kind)(*arguments)


def play_branch(world, paths, applied):
    journal, start = world.journal, world.state()
    with journal.watching(mark := journal.mark()):
        for path in paths:
            play(world, path)
            end, changes = world.state(), journal.changes(mark)
            journal.rollback(mark)
            assert world.state() == start
            assert not journal.changes(mark)
    if applied:
        journal.apply(changes)
        assert world.state() == end


@settings(max_examples=100)
@given(scripts(2))
def test_nested_branches_roll_back_and_apply_exactly(script):
    play_branch(World(), [script], applied=True)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_a_change_of_order_alone_is_a_change(kind):
    journal, cache = Journal(), kind(a=0, b=1)
    with journal.watching(mark := journal.mark()):
        journal.touch_items(cache)
        cache["a"] = cache.pop("a")
        assert len(journal.changes(mark)) == 1
        journal.rollback(mark)
    assert list(cache) == ["a", "b"]


def test_changes_are_the_places_that_differ_with_their_present_values():
    journal, changed, restored = Journal(), Box("old", 0), Box("old", 0)
    with journal.watching(mark := journal.mark()):
        for place, value in [
            (changed, "between"),
            (restored, "between"),
            (changed, "new"),
            (restored, "old"),
        ]:
            journal.set(place, value)
        assert list(journal.changes(mark).values()) == [(changed, "new")]


def test_what_is_born_on_a_path_belongs_to_it():
    journal = Journal()
    with journal.watching(outer := journal.mark()):
        items = journal.born([])
        with journal.watching(inner := journal.mark()):
            assert journal.birth(journal.born(items)) == outer.clock
            journal.touch_items(items)
            items.append(1)
            changes = journal.changes(inner)
            journal.rollback(inner)
            assert items == []
            journal.apply(changes)
        assert not journal.changes(outer)
        journal.rollback(outer)
    assert items == [1]


def test_a_modules_parameters_buffers_and_children_come_back():
    journal, module = Journal(), torch.nn.BatchNorm1d(2)
    before = module.state_dict(keep_vars=True)
    new = {"weight": torch.nn.Parameter(torch.ones(1)), "running_mean": None, "child": torch.nn.Linear(1, 1)}
    for name, value in new.items():
        journal.touch_attribute(module, name)
        setattr(module, name, value)
    journal.rollback(journal.marks[0])
    after = module.state_dict(keep_vars=True)
    assert list(after) == list(before) and all(after[name] is before[name] for name in before)


def test_a_container_that_forbids_changes_is_still_restored():
    class AppendOnly(list):
        clear = extend = None

    journal, items = Journal(), AppendOnly([1])
    journal.touch_items(items)
    items.append(2)
    journal.rollback(journal.marks[0])
    assert items == [1]
