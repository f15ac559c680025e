"""Which parts of a trace its outputs and its checks need."""

from collections.abc import Iterable

from exportsafe.tracing.core.program import CHECK, IF, LOOP, Block, Node, Value


class Liveness:
    def __init__(self, root: Block, outputs: Iterable[Value], with_checks: bool = True) -> None:
        self._with_checks = with_checks
        self.values: set[int] = set()
        self.nodes: set[Node] = set()
        self.checking: set[Node] = set()  # the Ifs and Loops that hold a check
        self._producers: dict[int, tuple[Node, int]] = {}
        self._pending = list(outputs)
        self._index(root)
        while self._pending:
            self._need(self._pending.pop())

    def _index(self, block: Block) -> bool:
        checks = False
        for node in block.nodes:
            for position, value in enumerate(node.outputs):
                self._producers[value.id] = node, position
            if node.op == LOOP:  # the body's carried inputs are needed together with the outputs
                for position, value in enumerate(node.blocks[0].inputs[2:]):
                    self._producers[value.id] = node, position
            is_check = node.op == CHECK and self._with_checks
            if any([self._index(inner) for inner in node.blocks]) or is_check:  # noqa: C419
                checks = True
                self.checking.add(node)
                self._keep(node)
        return checks

    def _keep(self, node: Node) -> None:
        if node in self.nodes:
            return
        self.nodes.add(node)
        if node.op == LOOP:
            self._pending += [value for value in (*node.args[:2], node.blocks[0].outputs[0]) if value]
        else:
            self._pending += node.reads()

    def _need(self, value: Value) -> None:
        if value.id in self.values:
            return
        self.values.add(value.id)
        if value.id not in self._producers:
            return
        node, position = self._producers[value.id]
        self._keep(node)
        if node.op == IF:
            self._pending += [arm.outputs[position] for arm in node.blocks]
        elif node.op == LOOP:
            self._pending += [node.outputs[position], node.blocks[0].outputs[1 + position]]
            self._pending += node.args[2 + position : 3 + position]
