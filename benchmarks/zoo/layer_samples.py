"""Calls of the layers and functions for which torch's databases have none, and what has no call at all."""

import torch
from torch import nn
from torch.nn import functional as F

_CONTAINER = "a container, with no forward"
_BASE = "a base class, with no forward"
_HELPER = "a helper that torch.nn.functional imports or uses, and no operation on tensors"
_FLOAT8 = "takes float8 tensors, which NumPy cannot carry to the runtime"
WITHOUT_SAMPLE = {
    **{
        f"nn.{name}": _CONTAINER
        for name in ("Container", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList")
    },
    **{f"nn.{name}": _BASE for name in ("Module", "RNNBase", "RNNCellBase")},
    **{f"F.has_torch_function{suffix}": _HELPER for suffix in ("", "_unary", "_variadic")},
    **{f"F.{name}": _HELPER for name in ("assert_int_or_pair", "boolean_dispatch", "handle_torch_function")},
    **{f"F.{name}": _FLOAT8 for name in ("scaled_mm", "scaled_grouped_mm")},
}


def _x(*sizes):
    return torch.randn(2, *sizes)


def _spatial(rank):
    return _x(4, *(8, 6, 4)[:rank])


def _classes(count, *sizes):
    return torch.randint(count, (2, *sizes))


def layer_calls():
    """For each class: the constructor's arguments, and forward's."""
    decoder_layer = nn.TransformerDecoderLayer(8, 2, 16, batch_first=True)
    calls = {
        "AdaptiveLogSoftmaxWithLoss": ((16, 10, [3, 6]), (_x(16), torch.tensor([1, 8]))),
        "ChannelShuffle": ((2,), (_spatial(2),)),
        "CosineSimilarity": ((), (_x(5), _x(5))),
        "CrossMapLRN2d": ((3, 0.5), (_spatial(2),)),
        "DataParallel": ((nn.Linear(5, 3),), (_x(5),)),
        "EmbeddingBag": ((10, 4), (_classes(10, 3),)),
        "Fold": (((4, 5), 2), (_x(12, 12),)),
        "LazyLinear": ((3,), (_x(5),)),
        "NLLLoss2d": ((), (_x(3, 4, 5), _classes(3, 4, 5))),
        "PairwiseDistance": ((), (_x(5), _x(5))),
        "PixelShuffle": ((2,), (_spatial(2),)),
        "PixelUnshuffle": ((2,), (_x(3, 4, 6),)),
        "Sequential": ((nn.Linear(5, 3), nn.Tanh()), (_x(5),)),
        "SyncBatchNorm": ((4,), (_spatial(2),)),
        "TransformerDecoder": ((decoder_layer, 2), (_x(3, 8), _x(5, 8))),
        "TripletMarginLoss": ((), (_x(5), _x(5), _x(5))),
        "TripletMarginWithDistanceLoss": ((), (_x(5), _x(5), _x(5))),
        "Unflatten": ((1, (2, 2)), (_spatial(1),)),
        "Unfold": ((2,), (_spatial(2),)),
    }
    for name in (
        "AlphaDropout",
        "Dropout",
        "FeatureAlphaDropout",
        "Flatten",
        "Hardsigmoid",
        "Identity",
        "RReLU",
    ):
        calls[name] = ((), (_spatial(2),))
    for name in ("Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"):
        calls[name] = ((None, 2), (_spatial(2),))
    for rank in (1, 2, 3):
        for kind in ("Dropout", "LazyBatchNorm", "LazyInstanceNorm"):
            calls[f"{kind}{rank}d"] = ((), (_spatial(rank),))
        calls[f"MaxUnpool{rank}d"] = (
            (2,),
            getattr(F, f"max_pool{rank}d")(_spatial(rank), 2, return_indices=True),
        )
    for rank in (2, 3):  # the database's pooling regions are float64, which eager rejects
        calls[f"FractionalMaxPool{rank}d"] = ((2, 3, None, False, torch.rand(2, 4, rank)), (_spatial(rank),))
    return calls


def function_calls():
    """For each function: its arguments."""
    calls = {
        "affine_grid": (_x(2, 3), [2, 3, 4, 5]),
        "conv_tbc": (_x(3, 4), torch.randn(3, 4, 5), torch.randn(5), 1),
        "dropout1d": (_spatial(1), 0.5, False),
        "fold": (_x(12, 12), (4, 5), 2),
        "grouped_mm": (_x(4, 8), _x(8, 16)),
        "gumbel_softmax": (_x(5),),
        "native_channel_shuffle": (_spatial(2), 2),
        "upsample": (_spatial(2), None, 2),
    }
    for rank in (1, 2, 3):
        calls[f"lp_pool{rank}d"] = (_spatial(rank), 2, 2)
    return calls
