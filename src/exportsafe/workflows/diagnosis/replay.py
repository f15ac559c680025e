"""Puts single calls through the stock exporter, each as a graph of its own."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir
import onnx_ir.passes.common
import torch

from exportsafe.checking import operators
from exportsafe.compat.stock import RepeatedExport
from exportsafe.graph.values import is_used
from exportsafe.workflows.diagnosis.sites import Site, measure, put_together, tensors_in
from exportsafe.workflows.stock import stock_export

_LARGEST_CONSTANT = 1024


class Replay:
    """A site as a function of the arguments that vary in the model, and of those alone.

    A number that varies is a size of one of the call's tensors, a size of some other tensor, or the
    `item()` of a tensor. The last two are a guess at the model's code, made only if `guess` is set;
    otherwise such a call is replayed at its first sizes.
    """

    def __init__(self, site: Site, guess: bool) -> None:
        self.site = site
        self.path = ""
        self.used: list[int] = []  # which of `inputs` its graph reads
        columns = list(zip(*site.history, strict=True))
        tensors = [i for i, leaf in enumerate(site.leaves) if operators.is_dense(leaf)]
        sizes = {
            (i, axis): column
            for i in tensors
            for axis, column in enumerate(zip(*columns[i], strict=True))
            if len(set(column)) > 1
        }
        numbers = [i for i in sorted(site.changing) if i not in tensors]
        self.axes = list(sizes)
        self.bound = {
            i: axis
            for i in numbers
            for axis in reversed(sizes)
            if sizes[axis] == columns[i] and isinstance(site.leaves[i], int)
        }
        self.free = [i for i in numbers if i not in self.bound]
        if self.free and not guess:
            self.axes, self.bound, self.free = [], {}, []
        self.as_size = {
            i: 1 if site.leaves[i] > 0 else -1
            for i in self.free
            if i not in site.from_data and all(type(n) is int and n * site.leaves[i] > 0 for n in columns[i])
        }
        self.fed = [
            i
            for i in tensors
            if i in site.changing or len(site.history) == 1 or site.leaves[i].numel() > _LARGEST_CONSTANT
        ]

    def fits(self, leaves: Sequence[Any]) -> bool:
        for index, (old, new) in enumerate(zip(self.site.leaves, leaves, strict=True)):
            if isinstance(old, torch.Tensor):
                pairs = enumerate(zip(old.shape, new.shape, strict=True))
                if any(a != b and (index, axis) not in self.axes for axis, (a, b) in pairs):
                    return False
                if index not in self.fed and operators.is_dense(old) and not torch.equal(old, new):
                    return False
            elif index not in (*self.bound, *self.free) and measure(old) != measure(new):
                return False
        return True

    def inputs(self, leaves: Sequence[Any]) -> list[torch.Tensor]:
        def carrier(index: int) -> torch.Tensor:
            number = leaves[index]
            if index in self.as_size:
                return torch.zeros(abs(number), dtype=torch.bool)
            return torch.tensor(number, dtype=torch.int64 if isinstance(number, int) else torch.float64)

        return [*(leaves[i].detach().clone() for i in self.fed), *map(carrier, self.free)]

    def dynamic_shapes(self) -> list[Any]:
        auto = torch.export.Dim.AUTO
        shapes = [{axis: auto for leaf, axis in self.axes if leaf == index} for index in self.fed]
        return [
            axes or None for axes in (*shapes, *({0: auto} if i in self.as_size else {} for i in self.free))
        ]

    def compute(self, inputs: Iterator[torch.Tensor]) -> list[torch.Tensor]:
        """The call's results, and then the tensors that it writes to."""
        site = self.site
        leaves = list(site.leaves)
        for index in self.fed:
            leaves[index] = next(inputs)
        for index in self.free:
            carrier = next(inputs)
            leaves[index] = (
                self.as_size[index] * carrier.shape[0] if index in self.as_size else carrier.item()
            )
        for index, (leaf, axis) in self.bound.items():
            leaves[index] = leaves[leaf].shape[axis]
        for index in site.written:
            leaves[index] = leaves[index].clone()
        args, kwargs = put_together(site.frame, iter(leaves))
        return [*tensors_in(site.function(*args, **kwargs)), *(leaves[index] for index in site.written)]


@dataclass
class Exporter:
    """Exports many replays at once, since each run of the stock exporter has a large fixed cost."""

    folder: str
    options: dict[str, Any]
    written: int = 0
    run: RepeatedExport = field(default_factory=RepeatedExport)

    def export(self, replays: Sequence[Replay]) -> Iterator[tuple[Replay, Exception]]:
        """Gives each replay its `path`, and yields those that cannot be exported."""
        inputs = [replay.inputs(replay.site.leaves) for replay in replays]
        shapes = [axes for replay in replays for axes in replay.dynamic_shapes()]

        def bundle(inputs: list[torch.Tensor]) -> list[torch.Tensor]:
            remaining = iter(inputs)
            return [result for replay in replays for result in replay.compute(remaining)]

        args, dynamic = (list(itertools.chain(*inputs)),), (shapes,) if any(shapes) else None
        try:
            program = stock_export(bundle, args, dynamic_shapes=dynamic, exporter=self.run, **self.options)
        except Exception as error:
            if len(replays) == 1:
                yield replays[0], error
            else:
                yield from self.export(replays[: len(replays) // 2])
                yield from self.export(replays[len(replays) // 2 :])
            return
        proto, first_input, first_output = program.model_proto, 0, 0
        for replay, own in zip(replays, inputs, strict=True):
            count = replay.site.results + len(replay.site.written)
            model = ir.from_proto(proto)
            _keep_outputs(model, list(model.graph.outputs)[first_output : first_output + count])
            read = [i for i, x in enumerate(model.graph.inputs) if is_used(x)]
            kept = [model.graph.inputs[i] for i in read]
            model.graph.inputs.clear()
            model.graph.inputs.extend(kept)
            replay.used = [i - first_input for i in read]
            if all(0 <= i < len(own) for i in replay.used):
                self.written += 1
                replay.path = os.path.join(self.folder, f"call{self.written}.onnx")
                ir.save(model, replay.path)
            first_input, first_output = first_input + len(own), first_output + count


def _keep_outputs(model: ir.Model, outputs: list[ir.Value]) -> None:
    model.graph.outputs.clear()
    model.graph.outputs.extend(outputs)
    onnx_ir.passes.common.RemoveUnusedNodesPass()(model)
    for node in [node for node in model.graph if not any(map(is_used, node.outputs))]:
        model.graph.remove(node, safe=True)
