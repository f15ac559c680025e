"""Runs `mock_cuda/on_device.py` on a stand-in for `cuda:0`, in a process of its own: it changes torch."""

import os
import subprocess
import sys
from pathlib import Path

import torch

MOCK = Path(__file__).with_name("mock_cuda")


def build(library):
    root = Path(torch.__file__).parent
    headers = [f"-I{root / folder}" for folder in ("include", "include/torch/csrc/api/include")]
    links = [f"-L{root / 'lib'}", f"-Wl,-rpath,{root / 'lib'}", "-lc10", "-ltorch_cpu"]
    options = ["-O0", "-std=c++20", "-shared", "-fPIC"]
    subprocess.run(["g++", *options, MOCK / "device.cpp", *headers, *links, "-o", library], check=True)


def test_models_and_inputs_on_a_device(tmp_path):
    build(library := tmp_path / "device.so")
    paths = os.pathsep.join(filter(None, [str(MOCK), os.environ.get("PYTHONPATH")]))
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "mock_device", "--device=cuda", MOCK / "on_device.py"],
        env=os.environ | {"MOCK_DEVICE_LIBRARY": str(library), "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
