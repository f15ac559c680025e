"""Times pretrained models beside the fastest file that another tool makes of them, in float32 and int8.

    python benchmarks/whole_models.py --docs docs/benchmarks.md
    python benchmarks/whole_models.py --parts encoder image

It needs `benchmarks/models/requirements.txt` and Linux, and downloads about 400 MB of weights.
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import measuring
import numpy as np
import onnx_ir
import onnxruntime
import timm
import torch
import transformers
from onnxruntime import quantization
from onnxscript.rewriter.ort_fusions import optimize_for_ort

import exportsafe
from exportsafe.workflows.benchmarking.racing import ratio

ENCODER, IMAGE = "sentence-transformers/all-MiniLM-L6-v2", "resnet18.a1_in1k"
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPORTERS = {"exportsafe": exportsafe.export, "stock": torch.onnx.export}
NEW_TOKENS, SECONDS = 32, 10
RANDOM = np.random.default_rng(0)


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def runner(session, feed):
    given = {port.name: feed[port.name] for port in session.get_inputs()}
    return lambda: session.run(None, given)[0]


def compare(calls, tolerance):
    """The first call is ours. A peer counts only if its result is the same."""
    ours, *peers = calls
    results = {name: np.asarray(call(), np.float64) for name, call in calls.items()}
    for peer in peers:
        gap = np.linalg.norm(results[peer] - results[ours]) / np.linalg.norm(results[peer])
        if not gap <= tolerance:
            raise SystemExit(f"{ours} and {peer} differ by {gap:.2g}")
    times = measuring.race(calls, SECONDS)
    best = min(peers, key=lambda peer: statistics.median(times[peer]))
    return {
        "ms": 1e3 * statistics.median(times[ours]),
        "peer": best,
        "speedup": ratio(times[best], times[ours]),
    }


def compare_files(names, feed, suffix="", tolerance=1e-3):
    return compare({name: runner(open_session(f"{name}{suffix}.onnx"), feed) for name in names}, tolerance)


def quantize_products(source, destination):
    options = {"op_types_to_quantize": ["MatMul"], "extra_options": {"EnableSubgraph": True}}
    quantization.quantize_dynamic(source, destination, **options)


def encoder():
    model = transformers.AutoModel.from_pretrained(ENCODER).eval()
    example = {"input_ids": torch.randint(1000, 9000, (2, 9)), "attention_mask": torch.ones(2, 9).long()}
    shapes = dict.fromkeys(example, {0: "batch", 1: "length"})  # noqa: RUF024
    for name, export in EXPORTERS.items():
        export(
            model,
            (),
            f"{name}.onnx",
            kwargs=example,
            dynamic_shapes=shapes,
            verbose=False,
            external_data=False,
        )
        quantize_products(f"{name}.onnx", f"{name}-int8.onnx")
    onnx_ir.save(optimize_for_ort(onnx_ir.load("stock.onnx"))[0], "stock with ort_fusions.onnx")
    feed = {"input_ids": RANDOM.integers(1000, 9000, (1, 128)), "attention_mask": np.ones((1, 128), np.int64)}
    yield "MiniLM, 128 tokens, float32", compare_files([*EXPORTERS, "stock with ort_fusions"], feed)
    yield "MiniLM, 128 tokens, dynamic int8", compare_files(EXPORTERS, feed, "-int8", 0.5)


class OneImage(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = [feed]

    def get_next(self):
        return self.feeds.pop() if self.feeds else None


def image():
    model = timm.create_model(IMAGE, pretrained=True).eval()
    feed = {"x": RANDOM.standard_normal((1, 3, 224, 224), np.float32)}
    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    for name, export in EXPORTERS.items():
        export(model, (torch.from_numpy(feed["x"]),), f"{name}.onnx", verbose=False, external_data=False)
        quantization.quantize_static(f"{name}.onnx", f"{name}-int8.onnx", OneImage(feed), **options)
    yield "ResNet-18, float32", compare_files(EXPORTERS, feed)
    yield "ResNet-18, static int8", compare_files(EXPORTERS, feed, "-int8", 0.5)


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32)
        layers = range(self.model.config.num_hidden_layers)
        self.cache_names = [f"past_key_values.{n}.{part}" for n in layers for part in ("key", "value")]

    def feed(self, new, past, batch=1):
        shape = batch, self.model.config.num_key_value_heads, past, self.model.config.head_dim
        return {
            "input_ids": RANDOM.integers(1000, 9000, (batch, new)),
            "attention_mask": np.ones((batch, past + new), np.int64),
            "position_ids": np.arange(past, past + new)[None].repeat(batch, 0),
        } | {name: RANDOM.standard_normal(shape, np.float32) for name in self.cache_names}


class Step(Decoder):
    def forward(self, ids, mask, positions, past):
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True), config=self.model.config)
        logits = self.model(ids, mask, positions, past_key_values=cache, use_cache=True).logits
        return logits, [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


class Generate(Decoder):
    def forward(self, input_ids, attention_mask):
        return self.model.generate(
            input_ids,
            attention_mask=attention_mask,
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
        )


def export_step():
    step = Step().eval()
    example = step.feed(3, 5, batch=2)
    ids, mask, positions, *past = map(torch.from_numpy, example.values())
    new, cached = {0: "batch", 1: "new"}, {0: "batch", 2: "past"}
    shapes = new, {0: "batch", 1: "total"}, new, [cached] * len(past)
    options = {"input_names": list(example), "dynamic_shapes": shapes, "opset_version": 23, "verbose": False}
    exportsafe.export(step, (ids, mask, positions, past), "step.onnx", **options)
    return step


def decoder():
    step = export_step()
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", DECODER, "-o", "built"]
    options = ["-p", "fp32", "-e", "cpu", "-c", "downloads", "--extra_options", "hf_token=false"]
    subprocess.run([*builder, *options], check=True, capture_output=True)
    sessions = {"exportsafe": open_session("step.onnx"), "genai's builder": open_session("built/model.onnx")}
    for title, new, past in ("128 tokens", 128, 0), ("1 after 128", 1, 128), ("1 after 1,024", 1, 1024):
        feed = step.feed(new, past)
        calls = {name: runner(session, feed) for name, session in sessions.items()}
        yield f"SmolLM2-135M, {title}, float32", compare(calls, 1e-3)


def loop_over(session, prompt, end):
    names = [port.name for port in session.get_inputs()[3:]]
    feed, tokens = dict(prompt), prompt["input_ids"]
    for _ in range(NEW_TOKENS):
        logits, *cache = session.run(None, feed)
        tokens = np.concatenate([tokens, logits[:, -1:].argmax(-1)], 1)
        if tokens[0, -1] == end:
            break
        feed = dict(
            zip(names, cache, strict=True), input_ids=tokens[:, -1:], attention_mask=np.ones_like(tokens)
        )
        feed["position_ids"] = np.array([[tokens.shape[1] - 1]])
    return tokens


def megabytes_held(path, feed):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    before, session = resident(), open_session(path)
    runner(session, feed)()
    return resident() - before


def generate():
    decoder = export_step()
    prompt, end = decoder.feed(16, 0), decoder.model.config.eos_token_id
    prompt["input_ids"] = np.arange(1000, 1016)[None]  # to which the model gives no short answer
    example = tuple(torch.from_numpy(prompt[name][:, :5]) for name in ("input_ids", "attention_mask"))
    options = {"dynamic_shapes": ({1: "length"},) * 2, "opset_version": 23, "verbose": False, "verify": False}
    exportsafe.export(Generate().eval(), example, "generate.onnx", **options)
    memory = {}
    for name in "generate", "step":
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            memory[name] = pool.submit(megabytes_held, os.path.abspath(f"{name}.onnx"), prompt).result()
    step = open_session("step.onnx")
    calls = {"exportsafe": runner(open_session("generate.onnx"), prompt)}
    calls["a Python loop over our step"] = lambda: loop_over(step, prompt, end)
    yield f"SmolLM2-135M, `generate` of {NEW_TOKENS} in one graph", compare(calls, 0) | {"megabytes": memory}


def section(results):
    rows = [
        [name, measuring.figure(x["ms"]), x["peer"], measuring.with_spread(x["speedup"])]
        for name, x in results.items()
    ]
    ratios = [x["speedup"][1] for x in results.values() if "megabytes" not in x]
    if ratios:
        mean = f"**{statistics.geometric_mean(ratios):.2f}x**, worst {min(ratios):.2f}x"
        rows.insert(len(ratios), ["Geometric mean", "", "", mean])
    table = measuring.table(["Workload", "Ours, ms", "Fastest peer", "Its time over ours"], rows)
    held = "The whole `generate` holds {generate:.0f} MB after a run, and the step {step:.0f} MB.\n"
    notes = [held.format(**x["megabytes"]) for x in results.values() if "megabytes" in x]
    return f"{table}\n\n{''.join(notes)}{measuring.machine()}; CPU time on one thread."


def main():
    parts = {part.__name__: part for part in (encoder, image, decoder, generate)}
    parser = measuring.argument_parser(__doc__, "whole_models.json")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options, home, results = parser.parse_args(), os.getcwd(), {}
    measuring.quieten()
    torch.set_num_threads(1)
    for name in measuring.progress([name for name in parts if name in options.parts]):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            results.update(parts[name]())
            os.chdir(home)
    measuring.publish(options, results, {"peers": section(results)})


if __name__ == "__main__":
    main()
