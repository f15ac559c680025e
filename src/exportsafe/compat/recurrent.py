"""The native functions behind `torch.nn.utils.rnn`."""

import torch

pad_sequence = torch._C._nn.pad_sequence
pad_packed_sequence = torch._pad_packed_sequence
