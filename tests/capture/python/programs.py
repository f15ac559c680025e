"""Generates small programs with nested branches, loops, jumps and in-place writes.

python tests/control/programs.py 2000    # exports that many, and counts the wrong ones
"""

import linecache
import random
import sys

import torch

TENSORS = ("a", "b", "c")
SHAPES = ({0: "n"}, None)


class Writer:
    """Values are integers, so no rounding can send the graph down another path than eager."""

    def __init__(self, seed):
        self.random, self.loops = random.Random(seed), 0

    def pick(self, *options):
        return self.random.choice(options)

    def tensor(self):
        return self.pick(*TENSORS)

    def number(self):
        return self.random.randint(1, 4)

    def condition(self, depth=0):
        simple = [
            f"{self.tensor()}.sum() % {self.number() + 1} < 2",
            f"{self.tensor()}[{self.pick(0, 1, -1)}] > {self.number()}",
            f"({self.tensor()} > {self.tensor()}).any()",
            f"x.shape[0] {self.pick('>', '==', '<', '!=')} {self.number()}",
            f"k % {self.number() + 1} == 0",
            f"len(rows) > {self.number()}",
        ]
        if depth or self.random.random() < 0.7:
            return self.pick(*simple)
        first, second = self.condition(1), self.condition(1)
        return self.pick(f"{first} and {second}", f"{first} or {second}", f"not ({first})")

    def simple(self):
        p, q, r, n = self.tensor(), self.tensor(), self.tensor(), self.number()
        return self.pick(
            f"{p} = ({q} + {r} * {n}) % 7",
            f"{p} = ({q} + k) % 5",
            f"{p} += {n}",
            f"{p}.add_({q} * 2).remainder_(9)",
            f"{p}[{n - 1}] = {q}.sum() % 6",
            f"{p}[1:3] += {n}",
            f"{p}[{q} > {n}] = {n}",
            f"{p} = {q}.flip(0) if {self.condition()} else {r} - 1",
            f"{p} = {q}",
            f"k += {n}",
            f"k = int({q}[0]) % 5",
            f"rows.append({q} + {n})",
            f"grown = torch.cat([grown, {q}[:{n}]])",
        )

    def block(self, depth, in_loop):
        lines = [line for _ in range(self.random.randint(1, 2)) for line in self.statement(depth, in_loop)]
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop):
        roll = self.random.random()
        if depth >= 3 or roll < 0.5:
            return [self.simple()]
        if roll < 0.68:
            lines = [f"if {self.condition()}:", *self.block(depth + 1, in_loop)]
            if self.random.random() < 0.25:
                lines += [f"elif {self.condition()}:", *self.block(depth + 1, in_loop)]
            return lines + (["else:", *self.block(depth + 1, in_loop)] if self.random.random() < 0.5 else [])
        if roll < 0.84:
            jump = self.pick(self.result(), *(["break", "break", "continue"] if in_loop else []))
            return [f"if {self.condition()}:", *[f"    {self.simple()}"][: self.pick(0, 1)], f"    {jump}"]
        return self.loop(depth)

    def loop(self, depth):
        self.loops += 1
        i, p = f"i{self.loops}", self.tensor()
        head = self.pick(
            [f"for {i} in range(x.shape[0]):", f"    {p} = {p} + x[{i}]"],
            [f"for {i} in range(count):", f"    k += {i}"],
            [f"for {i} in range({self.pick(2, 5)}):"],
            [f"for {i} in x:", f"    {p} = ({p} + {i}) % 8"],
            [f"for {i}, row in enumerate(x):", f"    {p} = (row * {i}) % 8"],
            [f"{i} = 0", f"while {i} < 4 and ({self.condition()}):", f"    {i} += 1"],
        )
        otherwise = ["else:", f"    {self.simple()}"] if self.random.random() < 0.15 else []
        return [*head, *self.block(depth + 2 if depth else 1, True), *otherwise]

    def result(self):
        return f"return {self.tensor()}, {self.tensor()} + c, k, grown, torch.stack(rows)"

    def source(self):
        start = [
            "a = x.sum(0) % 7",
            "b, c = a.flip(0) + 1, torch.arange(4)",
            "k, grown, rows = 0, a[:0], [a * 2]",
        ]
        body = [line for _ in range(self.random.randint(2, 3)) for line in self.statement(0, False)]
        return "\n    ".join(["def program(x, count):", *start, *body, self.result()]) + "\n"


def define(source, name):
    """The function `program` of the source, registered like a notebook cell."""
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {"torch": torch}
    exec(compile(source, name, "exec"), namespace)
    return namespace["program"]


def program(seed):
    source = Writer(seed).source()
    return define(source, f"<program {seed}>"), source


def inputs(seed):
    generator = torch.Generator().manual_seed(seed)
    sizes = ((3, 2), (0, 0), (1, 1), (2, 4), (4, 0), (5, 3), (3, 1), (2, 2))
    return [(torch.randint(9, (n, 4), generator=generator), torch.tensor(count)) for n, count in sizes]


def main(count, first=0):
    import collections
    import pathlib

    sys.path.insert(0, str(pathlib.Path(__file__).parents[2]))
    import support

    import exportsafe

    verdicts = collections.Counter()
    for seed in range(first, first + count):
        try:
            support.round_trip(program(seed)[0], inputs(seed), SHAPES, atol=0, rtol=0)
            verdict = "ok"
        except Exception as error:
            refused = isinstance(error, exportsafe.ExportError)
            verdict = "refused" if refused else "wrong" if isinstance(error, AssertionError) else "failed"
            print(seed, verdict, " ".join(str(error).split())[:220], flush=True)
        verdicts[verdict] += 1
    print(dict(verdicts))
    return verdicts["wrong"] + verdicts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
