"""Files for "cuda" under `load`, with tensors on a real GPU. Collected with `--device cuda`."""

import pytest
import support
import torch
import torch.nn.functional as F
from torch import nn

import exportsafe


@pytest.fixture
def exported(tmp_path):
    """Exports a model that is on the GPU, and loads it with the provider under test."""

    def export(model, *args, **options):
        target = "cuda" if "CUDA" in support.PROVIDERS[0] else "portable"
        file, module = tmp_path / "model.onnx", support.as_module(model)
        exportsafe.export(module, args, file, target=target, verify=False, verbose=False, **options)
        return exportsafe.load(file, providers=support.PROVIDERS)

    return export


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_results_stay_on_the_gpu_in_their_dtype(dtype, exported):
    model = (
        nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Softmax(-1)).eval().to("cuda", dtype)
    )
    x = torch.randn(8, 4, device="cuda", dtype=dtype).T
    torch.testing.assert_close(exported(model, x)(x), model(x), atol=0.02, rtol=0.02)


def test_inputs_that_another_stream_is_still_writing(exported):
    x = torch.zeros(2048, 2048, device="cuda")
    loaded, stream = exported(lambda x: x + 1, x), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        results = []
        for number in range(4):
            for _ in range(50):
                x @ x  # keeps the stream busy
            results.append(loaded(x.fill_(number)))
        assert [result.unique().tolist() for result in results] == [[1], [2], [3], [4]]


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        self.total = self.total + x
        return self.total, x > 0, x[x > 100]


def test_state_flags_and_empty_results(exported):
    model = Total().eval().cuda()
    loaded = exported(model, torch.ones(3, device="cuda"))
    for x in torch.randn(3, 3, device="cuda"):
        torch.testing.assert_close(loaded(x), model(x))


def test_forms_that_stand_in_for_missing_or_rounding_kernels(exported):
    def model(x, ids):
        extremes = ids.argmax(1), ids.argmin(1), ids.amax(1), ids.int().amin(1), (x > 0).any(1)
        return *extremes, (x > 0).sum(1), F.pad(ids, (1, 2), value=-1), x.atan(), x.sinh(), x * x.shape[0]

    x, ids = torch.randn(5, 4, device="cuda"), 2**60 + 2**30 + torch.randint(3, (5, 4), device="cuda")
    loaded = exported(model, x, ids, dynamic_shapes=({0: "n"}, {0: "n"}))
    torch.testing.assert_close(loaded(x, ids), model(x, ids))


def test_checks_stop_a_run(exported):
    def model(x):
        assert x.shape[0] > 2
        assert x.sum() < 100
        return x * 2

    x = torch.ones(4, device="cuda")
    loaded = exported(model, x, dynamic_shapes=({0: "n"},))
    for rejected in (x[:2], x * 100):
        with pytest.raises(RuntimeError, match="Reshape"):
            loaded(rejected)
    torch.testing.assert_close(loaded(x), model(x))
