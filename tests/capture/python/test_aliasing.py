"""Whether a result is its argument, a view of it or a copy follows eager, so writes go where they do."""

import itertools

import pytest
import support
import torch
import torch.nn.functional as F

WEIGHT = torch.linspace(-1, 1, 9).view(3, 3, 1, 1)
SOURCES = {
    "plain": lambda x: x * 2,
    "transposed": lambda x: (x * 2).transpose(1, 3),
    "result of transposed": lambda x: x.transpose(1, 2) * 2,
    "clone of permuted": lambda x: x.permute(0, 3, 1, 2).clone(),
    "cast of permuted": lambda x: x.double().permute(0, 3, 1, 2).float(),
    "like permuted": lambda x: torch.ones_like(x.permute(0, 3, 1, 2)),
    "mixed operands": lambda x: x.transpose(2, 3) + x.transpose(2, 3).contiguous(),
    "channels last": lambda x: x.clone(memory_format=torch.channels_last),
    "convolution of channels last": lambda x: F.conv2d(x.to(memory_format=torch.channels_last), WEIGHT),
    "sum of permuted": lambda x: x.permute(0, 3, 1, 2).sum(1, keepdim=True),
}
STEPS = {
    "contiguous": lambda y: y.contiguous(),
    "contiguous channels last": lambda y: y.contiguous(memory_format=torch.channels_last),
    "reshape": lambda y: y.reshape(-1),
    "flatten": lambda y: y.flatten(1),
    "ravel": lambda y: y.ravel(),
    "type_as": lambda y: y.type_as(y),
    "type_as other": lambda y: y.type_as(y.double()),
    "broadcast_tensors": lambda y: torch.broadcast_tensors(y, y[0])[0],
    "atleast_2d": lambda y: torch.atleast_2d(y, y)[1],
    "sum_to_size": lambda y: y.sum_to_size(y.shape),
    "dropout": lambda y: F.dropout(y, training=False),
}


def inputs():
    return [(torch.randn(n, 3, 4, 5),) for n in (2, 3)]


@pytest.mark.parametrize("shapes", [None, ({0: "batch"},)])
@pytest.mark.parametrize("source", SOURCES)
def test_a_write_reaches_what_it_does_in_eager(source, shapes):
    def model(x):
        results = []
        for step in STEPS.values():
            y = SOURCES[source](x)
            step(y).add_(1)
            results.append(y)
        return results

    support.round_trip(model, inputs()[: 2 if shapes else 1], shapes)


@pytest.mark.parametrize("shapes", [None, ({0: "batch"},)])
def test_layouts_are_those_of_eager(shapes):
    def model(x):
        formats = torch.contiguous_format, torch.channels_last
        pairs = itertools.product(SOURCES.values(), formats)
        return x, torch.tensor([make(x).is_contiguous(memory_format=kind) for make, kind in pairs])

    support.round_trip(model, inputs()[: 2 if shapes else 1], shapes)


def test_constants_are_copied_where_eager_copies():
    def model(x):
        rows, columns = torch.meshgrid(torch.arange(4), torch.arange(5), indexing="ij")
        return x.flatten(2) + rows.flatten() + columns.t().reshape_as(rows).ravel()

    support.round_trip(model, inputs(), ({0: "batch"},))


def test_strides_of_a_result_address_its_memory():
    support.round_trip(lambda x: (x.transpose(1, 3) * 2).as_strided((4, 3), (2, 5)), inputs(), ({0: "n"},))


class Tagged(torch.Tensor):
    pass


class Hooked(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return super().__torch_function__(func, types, args, kwargs)


@pytest.mark.parametrize("subclass", [Tagged, Hooked])
def test_tensor_subclasses(subclass):
    gain = torch.randn(5).as_subclass(subclass)

    def model(x):
        return (gain * x + gain.exp()).relu() * (x.__class__ is torch.Tensor), x.as_subclass(subclass) + 1

    support.round_trip(model, inputs(), ({0: "batch"},), verify=True)
