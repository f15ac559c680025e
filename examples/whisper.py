"""Exports whisper-tiny from waveform to tokens: spectrogram, encoder and greedy decoding in one graph.

    python examples/whisper.py first.wav second.wav    # 16-bit mono English speech, up to 30 seconds

Needs `transformers`, and downloads the model (about 150 MB).
"""

import sys
import wave
from pathlib import Path

import torch
import torch.nn.functional as F
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import exportsafe

NAME, RATE = "openai/whisper-tiny", 16_000
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


class Transcriber(torch.nn.Module):
    def __init__(self, processor):
        super().__init__()
        self.whisper = WhisperForConditionalGeneration.from_pretrained(NAME)
        self.filters = torch.tensor(processor.feature_extractor.mel_filters.T, dtype=torch.float32)
        self.prompt = torch.tensor([processor.tokenizer.convert_tokens_to_ids(PROMPT)])

    def spectrogram(self, samples):
        samples = F.pad(samples, (0, 30 * RATE - len(samples)))
        power = (
            torch.stft(samples, 400, 160, window=torch.hann_window(400), return_complex=True)[:, :-1].abs()
            ** 2
        )
        level = (self.filters @ power).clamp(min=1e-10).log10()
        return (torch.maximum(level, level.max() - 8) + 4) / 4

    def forward(self, samples):
        audio = self.whisper.get_encoder()(self.spectrogram(samples)[None])
        tokens, new, cache = self.prompt, self.prompt, None
        while True:
            step = self.whisper(
                encoder_outputs=audio, decoder_input_ids=new, past_key_values=cache, use_cache=True
            )
            new, cache = step.logits[:, -1:].argmax(-1), step.past_key_values
            tokens = torch.cat([tokens, new], 1)
            if new == self.whisper.config.eos_token_id or tokens.shape[1] >= 100:
                return tokens


def read(path):
    with wave.open(path) as file:
        if (file.getnchannels(), file.getsampwidth()) != (1, 2):
            sys.exit(f"{path} is not 16-bit mono")
        samples = torch.frombuffer(bytearray(file.readframes(file.getnframes())), dtype=torch.int16) / 32768
        return F.interpolate(samples[None, None], scale_factor=RATE / file.getframerate(), mode="linear")[
            0, 0
        ]


def main(paths):
    Path("out").mkdir(exist_ok=True)
    processor, clips = WhisperProcessor.from_pretrained(NAME), [read(path) for path in paths]
    model = Transcriber(processor).eval()
    exportsafe.export(model, (clips[0],), "out/whisper.onnx", dynamic_shapes=({0: "samples"},))

    graph = exportsafe.load("out/whisper.onnx")
    for clip in clips:
        tokens = graph(clip)
        with torch.no_grad():
            torch.testing.assert_close(tokens, model(clip))
        print(f"{len(clip) / RATE:.1f} s: {processor.decode(tokens[0], skip_special_tokens=True)}")


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
