"""What `target="tensorrt"` refuses, with no TensorRT installed. Each cure that an error names must work."""

import pytest
import support
import torch
import torch.nn.functional as F

import exportsafe

ROWS = ({0: "n"},)
NO_SIZES = "TensorRT has no data-dependent sizes"


def export(model, *args, dynamic_shapes=None):
    return support.export(model, args, dynamic_shapes, target="tensorrt")


def masked(x):
    doubled = x * 2
    kept = doubled[doubled > 0]  # here
    return kept.exp()


def counted(x):
    count = (x[:, 0] > 0).sum()
    start = x[:count]  # here
    return torch.zeros(start.shape[0] + 1), start


def distinct(x):
    return x.long().unique()  # here


def scaled(x):
    factor = x.abs().max().item() + 1
    return F.interpolate(x[None], scale_factor=factor)  # here


def prefixes(x):
    total = x[0]
    for i in range(x.shape[0]):
        total = total + x[:i].sum(0)  # here
    return total


def growing(x):
    while x.abs().sum() < 100:
        x = torch.cat([x, x[-1:].abs() + 1])  # here
    return x


def collecting(x):
    steps = []
    while x.abs().sum() < 100:  # here
        x = x.abs() + 1
        steps.append(x)
    return torch.stack(steps)


def two_shapes(x):
    if x.sum() > 0:  # here
        return x[:, :1]
    return x


def long_sort(x):
    return x[0].repeat(1000).sort().values  # here


def float8(x):
    return x.to(torch.float8_e5m2).float()  # here


def nine_dimensions(x):
    return x.view(-1, 1, 1, 1, 1, 1, 1, 2, 2).transpose(-1, -2).flatten(1)  # here


def short_result(x):
    return x.to(torch.int16)  # here


@pytest.mark.parametrize(
    ("model", "cause", "cure"),
    [
        (masked, NO_SIZES, "exportsafe.compact"),
        (counted, NO_SIZES, "torch.where"),
        (distinct, NO_SIZES, "exportsafe.compact"),
        (scaled, NO_SIZES, "int64 input"),
        (prefixes, "the round of a loop", "mask"),
        (growing, "cannot change its shape in a loop", "buffer of fixed size"),
        (collecting, "how much this loop collects", "buffer of fixed size"),
        (two_shapes, "different shapes", "exportsafe.pad_to"),
        (long_sort, "at most 3840", "topk"),
        (float8, "float8", "float16"),
        (nine_dimensions, "at most 8 dimensions", "merge"),
        (short_result, "no int16 inputs or outputs", "int32"),
    ],
)
def test_a_refusal_names_the_line_the_cause_and_the_cure(model, cause, cure):
    with pytest.raises(exportsafe.ExportError) as caught:
        export(model, torch.randn(5, 4), dynamic_shapes=ROWS)
    assert cause in caught.value.cause
    assert cure in caught.value.cure
    assert caught.value.location.source.endswith("# here")


def test_diagnose_blames_each_size_once_and_not_what_follows_from_it():
    def model(x):
        first = x[x > 0]
        follows = first.exp().cumsum(0)
        second = x[: x.argmax()]
        return first, follows, second

    found = [
        x for x in exportsafe.diagnose(model, (torch.randn(4),), target="tensorrt") if x.kind == "target"
    ]
    assert [x.source for x in found] == ["first = x[x > 0]", "second = x[: x.argmax()]"]


def test_a_bound_may_be_an_integer_input_but_not_a_float_one():
    def model(x, bound):
        return x[: bound.long()]

    inputs = [(torch.randn(5), torch.tensor(bound)) for bound in (3, 0, -1)]
    support.round_trip(model, inputs, target="tensorrt")
    with pytest.raises(exportsafe.ExportError, match=NO_SIZES):
        export(model, torch.randn(5), torch.tensor(3.0))


def test_a_fixed_dimension_cures_a_size_that_depends_on_the_round():
    def model(x):
        return torch.linalg.cholesky(x @ x.T + torch.eye(x.shape[0])), x.cumprod(0)

    with pytest.raises(exportsafe.ExportError, match="fix the dimension"):
        export(model, torch.randn(5, 4), dynamic_shapes=ROWS)
    support.round_trip(
        model, [(torch.randn(5, 4),), (torch.randn(5, 4),)], atol=1e-4, target="tensorrt", checks=False
    )


def test_indexing_with_a_range_cures_a_window_at_a_computed_place():
    with pytest.raises(exportsafe.ExportError, match=r"torch\.arange"):
        export(lambda x: x[x[:3].argmax() :][:2], torch.randn(5))
    inputs = [(x,) for x in torch.eye(5)]
    support.round_trip(lambda x: x[x[:3].argmax() + torch.arange(2)], inputs, target="tensorrt")
