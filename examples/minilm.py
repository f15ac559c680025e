"""Exports all-MiniLM-L6-v2 with its tokenizer's dict as input, and compares it with eager on other batches.

Needs `transformers`, and downloads the model (about 90 MB) from the Hugging Face Hub.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from transformers import AutoModel, AutoTokenizer

import exportsafe

TOLERANCE = 1e-4
EXAMPLE = ["A man is playing a guitar.", "The train to Lyon leaves at noon."]
BATCHES = [
    ["Hello"],
    ["Someone strums an instrument.", "When does the next train go?", "Bake the bread for forty minutes."],
    [f"Room {number} is {'very ' * number}far from the lift." for number in range(8)],
    ["The river rose all night, and by morning the lower fields were a lake. " * 12],
]


class SentenceEncoder(torch.nn.Module):
    """The mean of the tokens' vectors, scaled to length 1."""

    def __init__(self, name):
        super().__init__()
        self.transformer = AutoModel.from_pretrained(name)

    def forward(self, tokens):
        vectors = self.transformer(**tokens).last_hidden_state
        mask = tokens["attention_mask"].unsqueeze(-1)
        mean = (vectors * mask).sum(1) / mask.sum(1)
        return {"token_embeddings": vectors, "sentence_embedding": torch.nn.functional.normalize(mean)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or folder")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder for the ONNX file")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    file = options.out / "minilm.onnx"

    tokenizer, model = AutoTokenizer.from_pretrained(options.model), SentenceEncoder(options.model).eval()
    example = tokenizer(EXAMPLE, padding=True, return_tensors="pt")
    shapes = {key: {0: "batch", 1: "length"} for key in example}
    exportsafe.export(model, (example,), file, dynamic_shapes=(shapes,))

    session, errors = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"]), []
    for sentences in BATCHES:
        tokens = tokenizer(sentences, padding=True, return_tensors="pt")
        with torch.no_grad():
            expected = model(tokens)
        results = session.run(list(expected), {key: tensor.numpy() for key, tensor in tokens.items()})
        for (name, wanted), result in zip(expected.items(), results, strict=True):
            errors.append(np.abs(result - wanted.numpy()).max())
            print(f"{name} {result.shape}: worst error {errors[-1]:.1e}")
    if not all(error <= TOLERANCE for error in errors):
        sys.exit(f"an error against eager PyTorch is above {TOLERANCE}")


if __name__ == "__main__":
    main()
