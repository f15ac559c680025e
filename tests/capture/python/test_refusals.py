"""What cannot be converted is an error with its line, and leaves everything as it was."""

import copy
import sys
import traceback

import pytest
import support
import torch
from torch import nn

import exportsafe

X = torch.tensor([1.0, 2.0, 3.0])


def one_branch(x):
    if x.sum() > 0:  # here
        h = x * 2
    return h


def two_dtypes(x):
    if x.sum() > 0:  # here
        x = x.long()
    return x


def two_structures(x):
    if x.sum() > 0:  # here
        return x, x
    return x


def rank_grows(x):
    while x.sum() > 0:  # here
        x = (x - 1)[None]
    return x


def returns_a_growing_list(x):  # here
    return [x * i for i in range(x.sum().long())]


def shuffles_a_growing_list(x):
    items = [x * i for i in range(x.sum().long())]
    items[1:] = [x]  # here
    return torch.stack(items)


def changes_items_in_a_loop(x):
    records = [{"value": x * i} for i in range(x.sum().long())]
    for record in records:
        record["value"] = x  # here
    return records[0]["value"]


def changes_the_appended_item(x):
    span = [0, 0]
    spans = [span]
    for i in range(x.sum().long()):
        if i % 3:
            span[1] += 1  # here
        else:
            span = [i, 0]
            spans.append(span)
    return torch.tensor(spans)


def extends_the_list_it_loops_over(x):
    queue = x[x > 1].tolist()
    for value in queue:  # here
        if value > 1:
            queue.append(value / 2)
    return torch.tensor(queue)


def generator_reads_what_changes(x):
    def totals(values):  # here
        for _ in range(values.sum().long()):
            yield values.sum()

    for total in totals(x):
        x.add_(total)
    return x


def needs_a_python_int(x):
    return x.sum(dim=x.argmax().item() * 0 + x.argmin().item())  # here


def advances_an_iterator(x):
    scales = iter([2, 3, 4, 5, 6, 7, 8, 9])
    while x.sum() < 50:  # here
        x = x * next(scales)
    return x


def swallows_errors(x):
    try:
        return x + torch.tensor(bytes(x.argmax().item() * 1000).count(0))  # here
    except Exception:
        return x


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (one_branch, "'h' is set in only one branch"),
        (two_dtypes, "int64 tensor"),
        (two_structures, "different structure"),
        (rank_grows, "rank"),
        (returns_a_growing_list, "known only at run time"),
        (shuffles_a_growing_list, "changing a slice"),
        (changes_items_in_a_loop, "also held by"),
        (changes_the_appended_item, "also held by"),
        (extends_the_list_it_loops_over, "changes the list"),
        (generator_reads_what_changes, "changes while it runs"),
        (needs_a_python_int, "plain Python number"),
        (advances_an_iterator, "iterator"),
        (swallows_errors, "plain Python number"),
    ],
)
def test_refusal_names_line_cause_and_cure(function, cause):
    with pytest.raises(exportsafe.ExportError, match=cause) as raised:
        exportsafe.export(function, (X,), verify=False)
    assert raised.value.location.source.endswith("# here")
    assert raised.value.cure
    assert raised.value.pattern


def test_function_without_source():
    namespace = {}
    exec("def gate(x):\n    return x if x.sum() > 0 else -x", namespace)
    with pytest.raises(exportsafe.ExportError, match="source cannot be read"):
        support.export(namespace["gate"], (X,))


def test_size_branch_without_source_is_checked():
    namespace = {}
    exec("def gate(x):\n    return x if x.shape[0] > 2 else -x", namespace)
    with pytest.warns(UserWarning, match="no source"):
        graph = support.round_trip(namespace["gate"], [(X,), (torch.rand(5),)], ({0: "n"},))
    with pytest.raises(Exception, match="no source"):
        graph(torch.rand(1))


def test_edited_source_is_not_trusted(tmp_path):
    file = tmp_path / "edited.py"
    file.write_text("def model(x):\n    return x + 1\n")
    namespace = {}
    exec(compile(file.read_text(), str(file), "exec"), namespace)
    file.write_text("def model(x):\n    return x - 1\n")
    support.round_trip(namespace["model"], [(X,)])


def test_traceback_shows_the_users_line():
    def model(x):
        if x.sum() > 0:
            return x.no_such_method()  # here
        return x

    with pytest.raises(exportsafe.ExportError) as raised:
        support.export(model, (X,))
    assert raised.value.location.source.endswith("# here")
    frames = traceback.extract_tb(raised.value.__cause__.__traceback__)
    assert [frame.line for frame in frames if frame.filename == __file__][-1].endswith("# here")


def test_converted_source_is_shown():
    assert ".if_(" in exportsafe.converted_source(one_branch)


class Busy(nn.Module):
    shared = 0

    def __init__(self, ending):
        super().__init__()
        self.linear, self.log, self.ending = nn.Linear(3, 3), [], ending
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.log.append("called")
        self.total += x
        self.last = x
        x.mul_(2)
        while x.sum() > 1:
            x = self.linear(x).abs() / 9
            if self.ending:
                type(self).shared += 1
                raise self.ending
        return x + torch.rand(3) * 0


@pytest.mark.parametrize("ending", [None, KeyboardInterrupt, SystemExit])
def test_model_class_and_torch_are_unchanged(ending):
    model, x = Busy(ending), X.clone()
    before, attributes = copy.deepcopy(model.state_dict()), dict(vars(model))
    definitions = [dict(vars(owner)) for owner in (Busy, nn.Module, torch.Tensor, nn.functional)]
    random_state, limit = torch.get_rng_state(), sys.getrecursionlimit()
    if ending:
        with pytest.raises(ending):
            exportsafe.export(model, (x,), verbose=False)
    else:
        exportsafe.export(model, (x,), verbose=False)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert vars(model) == attributes
    assert model.log == []
    assert torch.equal(x, X)
    assert definitions == [dict(vars(owner)) for owner in (Busy, nn.Module, torch.Tensor, nn.functional)]
    assert torch.equal(random_state, torch.get_rng_state())
    assert limit == sys.getrecursionlimit()
    weight = torch.ones(1, requires_grad=True)
    assert torch.autograd.grad(weight * 3, weight)[0].tolist() == [3.0]
    support.round_trip(torch.relu, [(X,)])
