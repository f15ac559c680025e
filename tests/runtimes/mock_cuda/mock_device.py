"""A pytest plugin that gives torch the `cuda:0` of device.cpp."""

import ctypes
import os

import torch

LIBRARY = ctypes.CDLL(os.environ["MOCK_DEVICE_LIBRARY"])
FLOAT64_USES = ctypes.c_long.in_dll(LIBRARY, "float64_uses")

torch.cuda._lazy_init = lambda: None
torch.cuda.current_device = torch._C._cuda_getDevice = lambda: 0
torch.cuda.device_count = lambda: 1
torch.cuda.is_bf16_supported = lambda *args, **kwargs: True
torch.cuda.amp.common.amp_definitely_not_available = lambda: False
