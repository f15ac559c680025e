"""Builds stand-ins for NVIDIA's libraries, so that onnxruntime-gpu starts on Linux without a GPU.

    python tools/cuda_stubs.py FOLDER
    LD_LIBRARY_PATH=FOLDER python ...

The real CUDA provider then lists its kernels and places nodes. Device memory is host memory, copies work,
and no kernel computes anything. It needs gcc and binutils, and a wheel that was built for CUDA 13.
"""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

# Each library, and the names of its functions. Those that are not defined below return 0, for success.
LIBRARIES = {
    "libcudart.so.13": r"(__)?cuda[A-Z]\w+",
    "libcublas.so.13": r"cublas(?!Lt)[A-Z]\w+",
    "libcublasLt.so.13": r"cublasLt\w+",
    "libcurand.so.10": r"curand[A-Z]\w+",
    "libcuda.so.1": r"cu[A-Z]\w+",
    "libcudnn.so.9": r"cudnn[A-Z]\w+",
    "libnvinfer.so.10": r"createInfer\w+|getInferLibVersion|getPluginRegistry",
    "libnvonnxparser.so.10": r"createNvOnnxParser\w+",
}
DEFINITIONS = {
    "cudaMalloc": "(void **p, size_t n) { return posix_memalign(p, 256, n + 1) ? 2 : 0; }",
    "cudaMallocHost": "(void **p, size_t n) { return posix_memalign(p, 256, n + 1) ? 2 : 0; }",
    "cudaGetDevice": "(int *device) { *device = 0; return 0; }",
    "cudaGetDeviceCount": "(int *count) { *count = 1; return 0; }",
    "cudaMemGetInfo": "(size_t *left, size_t *total) { *left = *total = 1ul << 33; return 0; }",
    "cudaMemcpy": "(void *to, void *from, size_t n) { memmove(to, from, n); return 0; }",
    "cudaMemcpyAsync": "(void *to, void *from, size_t n) { memmove(to, from, n); return 0; }",
    # cudaDeviceProp as integers: warpSize, maxThreadsPerBlock, major and multiProcessorCount.
    "cudaGetDeviceProperties": (
        "(int *p) { memset(p, 0, 1008); p[77] = 32; p[80] = 1024; p[90] = 8; p[96] = 1; return 0; }"
    ),
    "cudnnCreate": "(void **handle) { *handle = malloc(1); return 0; }",
    "cudnnDropoutGetStatesSize": "(void *handle, size_t *size) { *size = 1; return 0; }",
    # A recurrent layer copies its weights as it loads: here one element of each, to the same place.
    "cudnnGetRNNWeightParams": (
        "(void *h, void *rnn, int layer, size_t n, void *all, int id, void *md, void **m, void *bd, void **b)"
        "{ *m = *b = all; return 0; }"
    ),
    "cudnnGetTensorNdDescriptor": (
        "(void *tensor, int most, int *dtype, int *rank, int *sizes, int *strides)"
        "{ *rank = 3; for (int i = 0; i < 3; i++) sizes[i] = strides[i] = 1; return 0; }"
    ),
    "cudnnGetVersion": "() { return 91200; }",
}


def wanted_names():
    """What the providers link to, and what they look up by name when they first need cuDNN."""
    folder = Path(importlib.util.find_spec("onnxruntime").origin).parent / "capi"
    providers = [folder / f"libonnxruntime_providers_{name}.so" for name in ("cuda", "tensorrt")]
    if not all(map(Path.exists, providers)):
        sys.exit("this needs onnxruntime-gpu in place of onnxruntime")
    linked = subprocess.check_output(["nm", "-Du", "--format=just-symbols", *providers], text=True)
    looked_up = re.findall(rb"cudnn[A-Z]\w+", providers[0].read_bytes())
    return {name.partition("@")[0] for name in linked.split()} | {name.decode() for name in looked_up}


def build(folder):
    folder.mkdir(parents=True, exist_ok=True)
    names = sorted(wanted_names())
    for library, pattern in LIBRARIES.items():
        own = [name for name in names if re.fullmatch(pattern, name)]
        functions = [f"long {name}{DEFINITIONS.get(name, '() { return 0; }')}" for name in own]
        versions = folder / f"{library}.map"
        versions.write_text(f"{library} {{ global: *; }};")
        subprocess.run(
            [
                *("gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / library),
                f"-Wl,-soname,{library},--version-script={versions}",
            ],
            input="\n".join(["#include <stdlib.h>", "#include <string.h>", *functions]),
            text=True,
            check=True,
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build(Path(sys.argv[1]))
