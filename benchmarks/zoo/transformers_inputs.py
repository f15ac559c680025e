"""Makes inputs for a transformers model from its forward's signature and its config."""

import inspect
import itertools
import math
from typing import NamedTuple

import torch
from transformers import PreTrainedConfig

from zoo.cases import picture
from zoo.small_configs import FIRST_MOVED_TOKEN


class Size(NamedTuple):
    batch: int
    length: int
    padding: str = ""


EXAMPLE, OTHER_VALUES = Size(2, 9, "right"), Size(2, 9)
OTHER_SIZES = (Size(3, 14, "left"), Size(1, 6), Size(4, 9, "right"))

_TEXT = ("input_ids", "attention_mask", "token_type_ids", "decoder_input_ids")
_MEDIA = ("pixel_values", "input_features", "input_values", "pixel_values_videos")
_COMPANIONS = {
    "pixel_values": ("image_grid_thw", "grid_thw", "image_sizes"),
    "input_features": ("input_features_mask", "feature_attention_mask"),
}


def _configs(config):
    yield config
    for value in vars(config).values():
        if isinstance(value, PreTrainedConfig):
            yield from _configs(value)


class Inputs:
    """Each maker is named after an argument. `layout` picks among the shapes that it can have."""

    def __init__(self, model, names, layout):
        self.model, self.names, self.layout = model, names, layout

    def __call__(self, size):
        self.size, self.placeholders = size, (None, 0)
        made = {name: getattr(self, name)() for name in self.names if name not in _TEXT}
        if "input_ids" in self.names:
            self.placeholders = self._placeholders(made)
        made |= {name: getattr(self, name)() for name in self.names if name in _TEXT}
        if "mm_token_type_ids" in made:
            made["mm_token_type_ids"] = (made["input_ids"] == self.placeholders[0]).long()
        return {name: made[name] for name in self.names}

    def _setting(self, *names, part="", default=None):
        """The first of these attributes that is set, looking first in the sub-configs of that part."""
        config = self.model.config
        preferred = [
            c
            for name, sub in vars(config).items()
            if part and part in name and isinstance(sub, PreTrainedConfig)
            for c in _configs(sub)
        ]
        for candidate, name in itertools.product([*preferred, *_configs(config)], names):
            if (value := vars(candidate).get(candidate.attribute_map.get(name, name))) is not None:
                return value
        return default

    def _choose(self, *options):
        if self.layout >= len(options):
            return options[0]
        return options[self.layout]

    def _placeholders(self, made):
        """The token that stands for an image or a sound in the text, and how many of them one takes."""
        for medium, argument in (("image", "pixel_values"), ("audio", "input_features")):
            token = self._setting(f"{medium}_token_id", f"{medium}_token_index")
            owners = [m for m in self.model.modules() if hasattr(m, f"get_{medium}_features")]
            if argument in made and token is not None and owners:
                encode = getattr(owners[-1], f"get_{medium}_features")
                accepted = inspect.signature(encode).parameters
                with torch.no_grad():
                    features = encode(**{name: x.clone() for name, x in made.items() if name in accepted})
                features = getattr(features, "pooler_output", features)
                parts = [features] if isinstance(features, torch.Tensor) else features
                return token, sum(math.prod(part.shape[:-1]) for part in parts) // self.size.batch
        return None, 0

    def _tokens(self, length):
        vocabularies = [vars(config).get("vocab_size") for config in _configs(self.model.config)]
        end = min([FIRST_MOVED_TOKEN, *(size for size in vocabularies if isinstance(size, int) and size > 3)])
        special = [
            value
            for config in _configs(self.model.config)
            for name, value in vars(config).items()
            if "token_i" in name
        ]
        ordinary = torch.tensor([token for token in range(end) if token not in special])
        return ordinary[torch.randint(len(ordinary), (self.size.batch, length))]

    def _mask(self, length):
        mask = torch.ones(self.size.batch, length, dtype=torch.long)
        if self.size.padding:
            mask[-1, slice(-2, None) if self.size.padding == "right" else slice(2)] = 0
        return mask

    def input_ids(self):
        token, count = self.placeholders
        ids = self._tokens(self.size.length + count)
        if count:
            ids[:, 3 : 3 + count] = token
        return ids

    def attention_mask(self):
        return self._mask(self.size.length + self.placeholders[1])

    def token_type_ids(self):
        return torch.randint(2, (self.size.batch, self.size.length + self.placeholders[1]))

    def mm_token_type_ids(self):
        return None  # follows from the tokens

    def decoder_input_ids(self):
        return self._tokens(self.size.length // 2 + 1)

    def qformer_input_ids(self):
        return self._tokens(5)

    def bbox(self):
        return torch.randint(50, (self.size.batch, self.size.length, 4)).sort().values

    def _image(self):
        patch = self._setting("patch_size", part="vision")
        side = self._setting(
            "image_size",
            "img_size",
            part="vision",
            default=4 * patch if isinstance(patch, int) and patch > 4 else 64,
        )
        channels = self._setting("num_channels", "in_channels", part="vision", default=3)
        sides = (
            list(side.values() if isinstance(side, dict) else side)
            if not isinstance(side, int)
            else [side] * 2
        )
        return (channels if isinstance(channels, int) else 3, *sides[-2:])

    def _grid_side(self):
        return 2 * self._setting("spatial_merge_size", "merge_size", part="vision", default=2)

    def _patches(self):
        patch = self._setting("patch_size", part="vision")
        frames = self._setting("temporal_patch_size", part="vision", default=1)
        channels, count = self._image()[0], self.size.batch * self._grid_side() ** 2
        flat = (count, channels * frames * patch**2)
        return torch.randn(self._choose(flat, (count, channels, patch, patch), (count, channels * patch**2)))

    def pixel_values(self):
        if any("grid_thw" in name for name in self.names):
            return self._patches()
        image, frames = self._image(), self._setting("num_frames", part="vision", default=2)
        return picture((self.size.batch, *self._choose(image, (frames, *image), (image[0], 256, 256))))

    def pixel_values_videos(self):
        frames = self._setting("num_frames", part="vision", default=4)
        return picture((self.size.batch, frames, *self._image()))

    def grid_thw(self):
        return torch.tensor([[1, self._grid_side(), self._grid_side()]] * self.size.batch)

    image_grid_thw = grid_thw

    def image_sizes(self):
        return torch.tensor([self._image()[1:]] * self.size.batch)

    def hidden_states(self):
        return self._patches() if "grid_thw" in self.names else self.inputs_embeds()

    def inputs_embeds(self):
        return torch.randn(self.size.batch, self.size.length, self._setting("hidden_size", "d_model"))

    query_embeds = inputs = inputs_embeds

    def encoder_hidden_states(self):
        return torch.randn(self.size.batch, 5, self._setting("encoder_hidden_size", "hidden_size"))

    def input_values(self):
        samples = 3840  # a multiple of the usual codecs' hop lengths
        spectrogram = (self._setting("max_length", default=64), self._setting("num_mel_bins", default=80))
        channels = self._setting("audio_channels", default=1)
        return torch.randn(self.size.batch, *self._choose((samples,), (channels, samples), spectrogram))

    def _frames(self):
        return min(2 * self._setting("max_source_positions", part="audio", default=32), 3000)

    def input_features(self):
        names = (
            "num_mel_bins",
            "feature_projection_input_dim",
            "input_feat_per_channel",
            "input_dim",
            "feature_size",
        )
        bins, frames = self._setting(*names, part="audio", default=80), self._frames()
        return torch.randn(self.size.batch, *self._choose((bins, frames), (frames, bins), (1, frames, bins)))

    def input_features_mask(self):
        return torch.ones(self.size.batch, self._frames(), dtype=torch.long)

    feature_attention_mask = input_features_mask

    def past_values(self):
        length = self._setting("context_length", default=64)
        channels = self._setting("num_input_channels", default=1)
        return torch.randn(self.size.batch, *self._choose((length, channels), (length,)))


def argument_lists(model_class):
    """The sets of arguments to try, the fullest first."""
    parameters = inspect.signature(model_class.forward).parameters
    parameters = dict(list(parameters.items())[1:])
    required = [
        n for n, p in parameters.items() if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
    ]
    if unknown := [name for name in required if not hasattr(Inputs, name)]:
        raise NotImplementedError(f"no generic input for {', '.join(unknown)}")

    def accepted(*names):
        return [name for name in names if name in parameters and hasattr(Inputs, name)]

    has_text = "input_ids" in parameters
    main = accepted(*([model_class.main_input_name] if isinstance(model_class.main_input_name, str) else []))
    decoder = accepted("decoder_input_ids")
    text = accepted("input_ids", "attention_mask", "bbox") if has_text else []
    media = [accepted(name, *_COMPANIONS.get(name, ())) for name in _MEDIA if name in parameters]
    groups = [text + medium + accepted("mm_token_type_ids") for medium in media[:1] if text]
    groups += [text, text[:1], *media, *(medium[:1] for medium in media), main]
    groups += [
        accepted("inputs_embeds", "encoder_hidden_states"),
        accepted("query_embeds", "encoder_hidden_states"),
    ]
    groups = [tuple(dict.fromkeys(required + group + decoder)) for group in groups if group or required]
    if not groups:
        raise NotImplementedError(f"no generic input for {next(iter(parameters), 'forward')}")
    return list(dict.fromkeys(groups))


def makers(model, lists):
    return [
        Inputs(model, names, layout)
        for names in lists
        for layout in range(3 if set(names) & {*_MEDIA, "past_values", "grid_thw"} else 1)
    ]
