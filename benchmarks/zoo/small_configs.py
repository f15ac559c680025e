"""Makes a transformers config small, going by the names of its attributes alone."""

import copy
import dataclasses
import inspect
import re

from transformers import PreTrainedConfig

VOCABULARY = 256
FIRST_MOVED_TOKEN = 128  # special tokens with larger ids are renumbered from here
_MOST_LAYER_KINDS = 4
# Settings that a default config may leave to the checkpoint, though no model runs without them.
_NEEDED = {
    "prediction_length": 4,
    "num_experts_per_tok": 2,
    "attn_layer_indices": [1],
    "vocabulary_map": {"<image>": FIRST_MOVED_TOKEN},
    "vocab_size": VOCABULARY,
    "image_token_index": VOCABULARY - 1,
    "num_experts": 4,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "top_k_experts": 2,
    "moe_intermediate_size": 16,
}


def _names(pattern):
    return re.compile(pattern).search


_is_layer_count = _names(
    r"(^|_)layers$|^n_layer$|(^|_)depth$|^num_(res_)?blocks$|num_layers|layers_per_block$"
)
_is_not_layer_count = _names(r"max_|min_|shared|dense|mtp|nextn|window|head_depth")
_is_stage_depths = _names(r"depths$|num_blocks$|block_repeats$|blocks_per_stage$|numb_of_layers$|layers_per")
_is_layer_indices = _names(r"ind(ex|exes|ices)$|layer_(ids|idx|idxs)$|(_|^)layers?$|layer_id$")
_is_token = _names(r"token_(id|ids|index)$|_token$|^(pad|bos|eos|unk|mask)_index$|_(patch|start|end|col)_id$")
_is_vocabulary = _names(r"vocab_size|vocabulary_size|^n_words$|hash_group_vocab")
_is_head_count = _names(r"heads$|n_head$|num_head$|^nhead$|heads_per_stage$")
_is_shared_head_count = _names(r"key_value_heads|kv_.*heads")
_is_head_size = _names(r"head_dim$|head_size$|^d_kv$|d_head$|dim_head$|^kv_channels$")
_is_inner_width = _names(
    r"intermediate_(size|dim)|ffn?_(hidden_)?(dim|size)|^d_ff$|mlp_dim|_inner$|feed_?forward|^dff$|d_ssm$"
)
_is_width = _names(
    r"hidden_(size|dim)|(^|_)dims?$|^d_(model|embed)$|^n_embd$|channels?$|channel_list$|_rank$|width$|dimension$"
    r"|(embed|embedding|projection|proj|output|feature|fusion|bottleneck)_sizes?$|num_filters|embed_dim|^dim_"
)
_is_not_width = _names(
    r"^num_(input_)?channels$|mel|image_|patch_(width|dim)|pos_emb|^input_|^feature_size$|vocab"
)


@dataclasses.dataclass(frozen=True)
class Plan:
    """One attempt. Widths become `width`, or are divided by `divisor`, or else stay."""

    name: str
    width: int = 0
    heads: int = 2
    divisor: int = 1
    fewer_layers: bool = True
    smaller_inputs: bool = True
    cache: bool = True


# Equal widths satisfy most relations between attributes, and divided ones keep the ratios. A wide
# head leaves room for the sections of a rotary embedding, which some models fix in their code.
LADDER = (
    Plan("narrow", width=32),
    Plan("narrow, full inputs, no cache", width=32, smaller_inputs=False, cache=False),
    Plan("narrow, all layers", width=32, fewer_layers=False),
    Plan("wide heads", width=256),
    Plan("middling heads", width=128),
    Plan("divided by 8", divisor=8),
    Plan("divided by 4", divisor=4, smaller_inputs=False),
    Plan("full width", fewer_layers=False, smaller_inputs=False),
)


def _is_integer(value):
    return isinstance(value, int) and not isinstance(value, bool)


def _map_integers(function, value):
    if isinstance(value, (list, tuple)):
        return type(value)(_map_integers(function, item) for item in value)
    return function(value) if _is_integer(value) else value


def _defaults(config_class):
    """The constructor's arguments, less those that every config has."""
    if "__init__" in vars(config_class) and not dataclasses.is_dataclass(config_class):
        return {name: p.default for name, p in inspect.signature(config_class).parameters.items()}
    common = {field.name for field in dataclasses.fields(PreTrainedConfig)} - {"is_encoder_decoder"}
    return {f.name: f.default for f in dataclasses.fields(config_class) if f.name not in common}


def _kept_layers(values, count):
    """The first layer of each kind, and enough layers for each that another attribute points at."""
    patterns = [
        value
        for value in values.values()
        if isinstance(value, (list, tuple)) and len(value) == count and len(set(map(str, value))) <= 4
    ]
    first_of_kind = {}
    for layer in range(count):
        first_of_kind.setdefault(str([pattern[layer] for pattern in patterns]), layer)
    kept = list(first_of_kind.values())[:_MOST_LAYER_KINDS]
    tapped = [len(v) for n, v in values.items() if n.endswith("out_indices") and isinstance(v, (list, tuple))]
    spare = [layer for layer in range(count) if layer not in kept]
    return sorted(kept + spare[: max(0, max([2, *tapped]) - len(kept))])


def _with_fewer_layers(values):
    """The changed attributes: counts of layers, lists with an entry for each, and indices of layers."""
    changed = {}
    counts = {
        name: value
        for name, value in values.items()
        if _is_integer(value) and value > 2 and _is_layer_count(name) and not _is_not_layer_count(name)
    }
    for count_name, count in sorted(counts.items(), key=lambda item: item[1]):
        kept = _kept_layers(values, count)
        changed[count_name] = len(kept)
        for name, value in values.items():
            is_list = isinstance(value, (list, tuple))
            if is_list and len(value) == count and (count > 4 or "layer" in name):
                changed[name] = type(value)(value[layer] for layer in kept)
            elif is_list and value and _is_layer_indices(name) and all(map(_is_integer, value)):
                if max(value) < len(kept):
                    continue
                end = len(kept) + name.endswith("out_indices")  # these count the embeddings as well
                wanted = len(value) if name.endswith("out_indices") else 1
                changed[name] = type(value)(range(end - wanted, end))
    for name, value in values.items():
        if _is_stage_depths(name) and isinstance(value, (list, tuple)):
            changed[name] = _map_integers(lambda depth: min(depth, 2), value)
        elif _is_integer(value) and counts and name not in counts:
            if re.search(r"first_k_dense|dense_layers|layer_offset|layer_start_index|_layer(_id)?$", name):
                changed[name] = min(value, 1)
            elif re.search(r"layer_(period|interval|step)|attention_(interval|frequency)|every_n", name):
                changed[name] = min(value, 2)
            elif "shared_layers" in name:
                changed[name] = 0
    return changed


class Shrinker:
    def __init__(self, plan):
        self.plan, self.moved_tokens = plan, {}

    def shrink(self, config):
        defaults = _defaults(type(config))
        values = {name: vars(config)[name] for name in defaults if name in vars(config)}
        fewer = _with_fewer_layers(values) if self.plan.fewer_layers else {}
        arguments = {}
        for name, value in (values | fewer).items():
            if isinstance(value, PreTrainedConfig):
                arguments[name] = self.shrink(value)
            elif name == "_out_indices":
                arguments["out_indices"] = value
            elif value is None and name in _NEEDED:
                arguments[name] = copy.copy(_NEEDED[name])
            elif value is None and name == "head_dim" and self.plan.width:
                arguments[name] = self.plan.width // self.plan.heads
            elif name == "use_cache" and not self.plan.cache:
                arguments[name] = False
            elif not name.startswith("_"):
                small = self._resized(name, copy.deepcopy(value), values)
                # What the constructor worked out from other sizes, it has to work out again.
                is_derived = defaults[name] is None and _is_integer(value) and self._is_derived(config, name)
                if not is_derived:
                    arguments[name] = small
        return type(config)(**arguments)

    @staticmethod
    def _is_derived(config, name):
        return not _is_token(name) and not _is_shared_head_count(name) and not _is_vocabulary(name)

    def _resized(self, name, value, values):
        if isinstance(value, dict):
            return {key: self._resized(str(key), item, value) for key, item in value.items()}
        if name.endswith("rope_section") and self.plan.width and value:
            pairs = int(self.plan.width // self.plan.heads * values.get("partial_rotary_factor", 1)) // 2
            share = pairs // len(value)
            return [share] * (len(value) - 1) + [pairs - share * (len(value) - 1)]
        if name == "depth_coefficient" and self.plan.fewer_layers:
            return 0.25
        return _map_integers(lambda number: self._number(name, number, values), value)

    def _number(self, name, number, values):
        if _is_token(name):
            if number < FIRST_MOVED_TOKEN:
                return number
            return self.moved_tokens.setdefault(number, FIRST_MOVED_TOKEN + len(self.moved_tokens))
        if _is_vocabulary(name):
            return min(number, VOCABULARY)
        if (
            re.search(r"per_tok|top_?k$|^moe_k$|top_k_experts|selected_experts|shared_experts", name)
            and "index" not in name
        ):
            return min(number, 2)
        if re.search(r"experts$", name):
            return min(number, 4)
        if name in ("n_group", "n_groups", "mamba_n_groups", "topk_group"):
            return min(number, 1 if name == "topk_group" else 2)
        if self.plan.smaller_inputs and (small := self._input_size(name, number, values)):
            return min(number, small)
        return self._width(name, number, values)

    @staticmethod
    def _input_size(name, number, values):
        """Windows are short enough for the inputs to cross them."""
        if re.search(
            r"^sliding_window(_size)?$|^attention_(window|chunk_size)$|^local_attention$|^index_topk$", name
        ):
            return 4
        if re.search(r"^(mamba_)?chunk_size$|d_state$|state_size$|^num_queries$", name):
            return 8
        if re.search(r"^max_position_embeddings$|^n_positions$", name) and "rope_parameters" not in values:
            return 128
        if name == "max_source_positions":
            return 32
        if name == "num_frames":
            return 4
        if name in ("image_size", "img_size"):
            patch = values.get("patch_size")
            patch = patch[-1] if isinstance(patch, (list, tuple)) else patch
            return max(64, 4 * patch) // patch * patch if patch and patch > 4 else 64
        return None

    def _width(self, name, number, values):
        plan = self.plan
        if _is_inner_width(name) and number > 16:
            return min(number, 2 * plan.width) if plan.width else max(number // plan.divisor, 8)
        if _is_head_count(name) and number > 0:
            if not plan.width:
                return max(number // plan.divisor, 1)
            expansion = values.get("mamba_expand", values.get("expand"))
            if expansion and ("mamba" in name or "num_attention_heads" not in values):
                return int(expansion * plan.heads)  # a state-space layer's heads span its expanded width
            is_grouped = _is_shared_head_count(name) and number < _most_heads(values)
            return 1 if is_grouped else min(number, plan.heads)
        if _is_head_size(name) or name == "rotary_dim":
            if not plan.width or number <= 0:
                return number
            is_part = re.search(r"rope|rotary", name)
            return plan.width // plan.heads // (2 if is_part else 1)
        if _is_width(name) and not _is_not_width(name) and number >= 16:
            return plan.width or max(number // plan.divisor, 8)
        return number


def _most_heads(values):
    return max(
        value for name, value in {"heads": 0, **values}.items() if _is_head_count(name) and _is_integer(value)
    )
