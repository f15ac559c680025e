import pytest
import support
import torch

from exportsafe import check, compact, cond, while_loop

EXPORTERS = [support.stock_export, support.export]
ROWS = {0: torch.export.Dim.DYNAMIC}


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)

    def forward(self, x, limit):
        y = cond(x.sum() > 0, self.layer, lambda x: x, (x,))
        z = cond(x.shape[0] > 1, lambda: y.flip(0), lambda: -y)
        fixed = cond(limit, lambda: compact(x, x[:, 0] > 0, 4)[0], lambda: x.new_ones(4, 2))
        start = torch.tensor(0), x
        steps, grown = while_loop(lambda i, h: i < limit, lambda i, h: (i + 1, self.layer(h) + x), start)
        return cond(True, lambda: z, lambda: y), fixed, steps, grown


def gated_inputs():
    picks = ((3, 1, 2), (1, -1, 0), (4, -1, 5), (1, 1, 1))
    return [(torch.rand(rows, 2) * sign, torch.tensor(limit)) for rows, sign, limit in picks]


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_branches_and_loops_are_in_the_graph(exporter):
    if exporter is support.stock_export and torch.__version__ < "2.10":
        pytest.skip("this torch.onnx.export has no lowering of torch.while_loop")
    model, inputs = Gated().eval(), gated_inputs()
    graph = exporter(model, inputs[0], (ROWS, None))
    support.assert_matches(graph, model, inputs)
    assert graph.operators.count("If") == 3
    assert graph.operators.count("Loop") == 1


def test_branches_and_loops_compile():
    model = Gated().eval()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    with torch.no_grad():
        for args in gated_inputs()[:2]:
            torch.testing.assert_close(compiled(*args), model(*args))


def test_what_torch_cannot_capture_names_the_cure():
    def growing(x):
        return while_loop(lambda x: x.sum() < 20, lambda x: (torch.cat([x, x]),), (x,))

    inputs = [(torch.ones(2) * n,) for n in (1, 4, 30)]
    with pytest.raises(Exception, match=r"export the model with exportsafe\.export"):
        support.stock_export(growing, inputs[0])
    support.round_trip(growing, inputs)


@pytest.mark.parametrize("test", [lambda x: x.min() > 0, lambda x: x.shape[0] > 1], ids=["value", "size"])
def test_a_check_is_never_dropped(test):
    def model(x):
        check(test(x), "needs two positive rows")
        check(x.ndim == 1)
        return x * 2

    good, bad = torch.ones(3), -torch.ones(1)
    with pytest.raises(Exception, match=r"would drop the check.*exportsafe\.export"):
        support.stock_export(model, (good,), (ROWS,))
    program = torch.export.export(support.as_module(model), (good,), dynamic_shapes=((ROWS,),))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for run in (model, compiled, support.export(model, (good,), (ROWS,)), program.module()):
        assert run(good)[0].reshape(-1)[0] == 2
        with pytest.raises(Exception, match=r"needs two positive rows|Guard failed|>= 2"):
            run(bad)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: cond(x > 0, abs, abs, (x,)), TypeError, "pred must be a bool or a tensor of one element"),
        (lambda x: cond(True, x, abs), TypeError, "true_fn must be a function"),
        (lambda x: cond(True, abs, abs, x), TypeError, "operands must be a tuple"),
        (lambda x: while_loop(abs, abs, x), TypeError, "carried must be a tuple"),
        (lambda x: while_loop(abs, abs, (x,)), TypeError, "result of cond_fn"),
        (lambda x: while_loop(torch.any, abs, (x,)), TypeError, "result of body_fn"),
        (lambda x: while_loop(torch.any, lambda x: (x, x), (x,)), ValueError, "2 values for 1 carried"),
        (lambda x: check(x > 0), TypeError, "condition must be"),
        (lambda x: check(False, lambda: "made late"), RuntimeError, "made late"),
    ],
)
def test_wrong_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call(torch.ones(2))
