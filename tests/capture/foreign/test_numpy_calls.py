"""NumPy calls on tensors and sizes, against real NumPy."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import export, round_trip

from exportsafe import ExportError

ROWS = ({0: "rows"},)
TABLE = np.array([3.0, 1.0, 4.0, 1.5])


def tensors(*arrays):
    return [torch.tensor(np.array(array)) for array in arrays]


def batches(*sizes):
    generator = torch.Generator().manual_seed(0)
    return [(torch.randn(n, 4, generator=generator) * 3,) for n in sizes]


def test_elementwise_functions_promote_as_numpy_does():
    def run(x):
        a = x.numpy()
        i, u = a.astype(np.int32), np.abs(a * 20).astype("uint8")
        return tensors(
            *(
                a * 2.5,
                a * np.float64(2),
                a + TABLE,
                TABLE - a,
                i / 2,
                i * 1.5,
                i + a,
                u + u,
                u < 300,
                u > -1,
            ),
            *(
                np.sqrt(np.abs(i)),
                i // (i - 1),
                i % 3,
                a // 0.7,
                a % -2,
                2**a,
                a**2,
                -i,
                ~i,
                (a > 0) + (i > 1),
            ),
            *(np.maximum(a, 0), np.arctan2(a, 1), np.sign(a), np.floor(a), np.rint(i), np.clip(i, -1, 1.5)),
            *(np.round(a, 1), np.where(a > 0, a, 0), np.where(i, 1, 2.0), np.logical_and(a, i), np.cbrt(a)),
            *(a @ a.T, np.add.outer(a[0], a[:, 0]), np.maximum.accumulate(a), np.add.reduce(a), u >> 1),
        )

    round_trip(run, batches(3, 5, 1), ROWS)


def test_reductions_and_order():
    def run(x):
        a = np.asarray(x)
        i = a.astype(np.int16)
        return tensors(
            *(
                a.sum(),
                i.sum(0),
                i.mean(1, keepdims=True),
                a.std(),
                np.var(a, 1, ddof=1),
                (a > 0).sum((0, 1)),
            ),
            *(a.max(-1), a.argmin(), np.argmax(a > 0, 1), np.ptp(a), i.cumsum(), np.prod(a, 1), i.any(0)),
            *(
                np.median(a),
                np.median(i, 1),
                np.percentile(a, [10, 75], 0),
                np.quantile(a, 0.3, keepdims=True),
            ),
            *(np.sort(a, 0), a.argsort(), np.unique(i), np.bincount(np.abs(i).ravel()), np.count_nonzero(i)),
            *(
                np.searchsorted([-1, 0, 2], a),
                np.digitize(i, [2, 0, -1]),
                np.average(a, 1, TABLE),
                np.diff(a),
            ),
            *(np.linalg.norm(a), np.linalg.norm(a, 1, axis=1), np.dot(a, TABLE), np.einsum("ij,ik", a, a)),
            np.interp(a, [-1, 0, 2], [0, 0.3, 1], left=-5),
            np.interp([0.5, 1, 9], np.arange(len(a)), a[:, 0]),
            *(np.convolve(a[:, 0], [1, 2, 4, 8], mode) for mode in ("full", "same", "valid")),
        )

    round_trip(run, batches(3, 6, 1), ROWS)


def test_layout_and_indexing():
    def run(x):
        a = x.numpy()
        cube = np.stack([a, a * 2], -1)
        return tensors(
            *(a[::-1], a[-2::-2, 3:0:-1], a[:1:-1], cube[0, :, [1, 0, 1]], a[a > 0], a[..., None], a[-1, 2]),
            *(TABLE[a.argmax(1)], a[np.arange(len(a)), a.argmin(1)], *np.where(a > 0), np.argwhere(a > 1)),
            *(a.reshape(-1, 2), cube.transpose(2, 0, 1), cube.T, np.expand_dims(a, (0, -1)), a.flatten()),
            *(np.concatenate([a, TABLE[None]]), np.hstack([a, a]), np.append(a, 1), *np.split(a, 2, axis=1)),
            *(
                np.roll(a, 1),
                np.tile(a, 2),
                a.repeat(2, 0),
                np.flip(a),
                np.take(a, [0, -1], 1),
                np.triu(a, 1),
            ),
            *(
                np.pad(a, ((3, 1), (0, 5)), mode)
                for mode in ("constant", "edge", "wrap", "reflect", "symmetric")
            ),
        )

    round_trip(run, batches(3, 6, 1), ROWS)


def test_arithmetic_on_sizes():
    def run(x):
        n = x.shape[0]
        half, shape = np.ceil(n / 2).astype(int), np.array(x.shape)
        scaled = x.clone()
        alias = scaled[:]
        scaled *= np.sqrt(n)
        return (
            *(x[:half], x.view(np.prod(x.shape)), alias, np.log2(n) * x, torch.zeros(half, np.int64(n))),
            *(
                F.pad(x, (0, half)),
                x.new_ones(*(shape // 2 + 1)),
                torch.FloatTensor(shape),
                x[np.arange(n)[::-1].copy()],
            ),
            *(torch.tensor([np.sqrt(n), 1]), torch.from_numpy(TABLE * n), int(np.round(n * 0.7)), np.sqrt(n)),
            *tensors(np.linspace(0, 1, n), np.linspace(2, n, 3, False), np.arange(0, n, 0.7), np.eye(n, k=1)),
            *tensors(np.full((n, 2), n), np.ones(n, bool), *np.meshgrid(np.arange(n), TABLE), np.max([n, 4])),
            isinstance(half, np.integer) and isinstance(shape, np.ndarray) and isinstance(np.sqrt(n), float),
        )

    round_trip(run, batches(3, 6, 1), ROWS)


def test_memory_is_shared():
    def run(x):
        y, zeros = x.clone(), torch.zeros(2)
        a = y.numpy()
        back, first = torch.from_numpy(a), a[0, 0]
        a[a < 0] = 0
        a[::-1][0] += 1
        np.multiply(a, 2, out=a)
        y[0] = 7
        first += 1
        zeros.numpy()[1] = 3
        return y, back, zeros, torch.tensor(first), torch.from_numpy(a.copy())

    round_trip(run, batches(3, 1), ROWS)


def test_branches_and_loops():
    def run(x):
        a, total, counts, best = x.numpy(), np.zeros(4), np.zeros(2, int), []
        for row in a:
            total += row
            if row.sum() > 0:
                counts[0] = counts[0] + row.argmax()
                best.append(row.max())
        a = a * 2 if a.mean() > 0 else -a
        while np.abs(a).max() > 1:
            a = a / 2
        means = [np.mean(row) for row in a]
        return *tensors(a, total, counts, np.sum([np.float32(0), *best]), np.stack(list(a))), torch.tensor(
            means
        )

    round_trip(run, batches(3, 6, 1), ROWS)


def test_a_real_array_written_on_one_path_only():
    def run(x):
        scale = np.ones(4)
        if x.sum() > 0:
            scale[0] = 5
        return x * torch.from_numpy(scale)

    round_trip(run, [(torch.ones(4),), (-torch.ones(4),)])


def test_calls_with_real_arguments_stay_numpy():
    def run(x):
        coefficients = np.polyfit([0, 1, 2], np.array([1, 2, 5]), 2)
        assert type(coefficients) is np.ndarray
        return x * coefficients[0]

    assert "numpy-call" not in round_trip(run, batches(2)).applied


@pytest.mark.parametrize(
    "run",
    [
        lambda x: np.polyfit(x.numpy()[0], TABLE, 1),
        lambda x: np.vectorize(abs)(x.numpy()),
        lambda x: np.sum(x.numpy(), where=TABLE > 1),
        lambda x: x.numpy().tobytes(),
        lambda x: np.random.rand(x.shape[0]),
        lambda x: TABLE.fill(x.numpy()[0, 0]),
    ],
)
def test_the_rest_is_refused_at_its_line(run):
    with pytest.raises(ExportError) as raised:
        export(run, batches(2)[0], ROWS)
    assert raised.value.pattern == "numpy-call"
    assert (raised.value.location.file, raised.value.location.line) == (__file__, run.__code__.co_firstlineno)
    assert TABLE[0] == 3
