"""Exports distilgpt2's whole greedy decoding loop, with its cache, as one graph.

Needs `transformers`, and downloads the model (about 350 MB).
"""

import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import exportsafe

NAME, NEW_TOKENS = "distilbert/distilgpt2", 24
PROMPTS = [
    "The capital of France is",
    "Hello",
    "After the rain had stopped, the children went down to the river and",
]


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gpt = AutoModelForCausalLM.from_pretrained(NAME)

    def forward(self, tokens, limit):
        step = self.gpt(tokens, use_cache=True, logits_to_keep=1)
        tokens = torch.cat([tokens, step.logits.argmax(-1)], 1)
        for _ in range(limit - 1):
            if tokens[0, -1] == self.gpt.config.eos_token_id:
                break
            step = self.gpt(tokens[:, -1:], past_key_values=step.past_key_values, use_cache=True)
            tokens = torch.cat([tokens, step.logits.argmax(-1)], 1)
        return tokens


def fastest(run):
    """The result, and the shortest of three runs in seconds."""
    seconds = []
    for _ in range(3):
        start, result = time.perf_counter(), run()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def main():
    Path("out").mkdir(exist_ok=True)
    tokenizer, model = AutoTokenizer.from_pretrained(NAME), Decoder().eval()
    prompts = [tokenizer(prompt, return_tensors="pt").input_ids for prompt in PROMPTS]
    exportsafe.export(
        model, (prompts[0], torch.tensor(3)), "out/distilgpt2.onnx", dynamic_shapes=({1: "prompt"}, None)
    )

    graph = exportsafe.load("out/distilgpt2.onnx")
    options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    for prompt in prompts:
        tokens, ours = fastest(lambda ids=prompt: graph(ids, torch.tensor(NEW_TOKENS)))
        expected, eager = fastest(
            lambda ids=prompt: model.gpt.generate(ids, attention_mask=torch.ones_like(ids), **options)
        )
        torch.testing.assert_close(tokens, expected)
        print(f"{tokenizer.decode(tokens[0])!r}\n  the graph took {ours:.2f} s, and generate() {eager:.2f} s")


if __name__ == "__main__":
    main()
