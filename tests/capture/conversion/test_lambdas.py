import support
import torch


def test_lambdas_on_one_line_are_told_apart_by_their_text():
    first, second = (lambda x: x.div(2, rounding_mode="floor"), lambda x: x.div(2, rounding_mode="trunc"))
    for model in (first, second):
        support.round_trip(model, [(torch.tensor([-3.0, 3.0]),)])
