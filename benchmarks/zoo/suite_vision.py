"""One small model of each family in torchvision and timm."""

import functools
import inspect
import re

import timm
import torch
import torchvision

from zoo.cases import Call, Unfit, calibrate_batch_norms, make_case, picture, redraw_weights

PACKAGES = ("torchvision", "timm")
_LIMITS = (15e6, 40e6, 120e6)  # of weights: a family's model is the first to meet the lowest limit
_SIZE_WORDS = ("atto|femto|pico|nano|xxs", "tiny|_ti?(_|$|\\d)|xs|b0|[a-z]18", "small|_s(_|$|\\d)|mobile", "")
_BATCHES = (2, 2, 3, 1)


@functools.cache
def _families():
    families = {}
    for name in torchvision.models.list_models(exclude="quantized_*"):
        module = torchvision.models.get_model_builder(name).__module__
        families.setdefault(module.replace(".models.", "."), []).append(name)
    for module in timm.list_modules():
        if members := timm.list_models(module=module, exclude_filters="test_*"):
            families[f"timm.{module}"] = members
    return families


def names():
    return sorted(_families())


def _create(family, member, **options):
    if family.startswith("timm."):
        return timm.create_model(member, **options)
    if "weights_backbone" in inspect.signature(torchvision.models.get_model_builder(member)).parameters:
        options["weights_backbone"] = None
    return torchvision.models.get_model(member, **options)


def _small_member(family):
    def likely_size(member):
        return next(rank for rank, words in enumerate(_SIZE_WORDS) if re.search(words, member))

    @functools.cache
    def weights(member):
        try:
            with torch.device("meta"):
                model = _create(family, member)
        except (NotImplementedError, RuntimeError):  # the constructor reads values, which meta tensors lack
            model = _create(family, member)
        return sum(weight.numel() for weight in model.parameters())

    members = sorted(_families()[family], key=likely_size)[:8]
    fitting = (member for limit in _LIMITS for member in members if weights(member) <= limit)
    return next(fitting, None) or min(members, key=weights)


class Detect(torch.nn.Module):
    """A detector takes a list of images, so its image's sides are dynamic in place of the batch."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, inputs):
        return list(self.net([inputs["image"]])[0].values())


def _attempts(family):
    """The constructor's options and the shapes of four inputs, cheapest first."""
    if ".detection." in family:
        options = {"num_classes": 3, "rpn_post_nms_top_n_test": 20, "box_detections_per_img": 5}
        options |= {"topk_candidates": 20, "detections_per_img": 5}
        shapes = [(3, 96, 128), (3, 96, 128), (3, 120, 80), (3, 70, 70)]
        yield from ((options | {"min_size": 96, "max_size": 128}, shapes), (options, shapes))
    elif ".video." in family:
        for clip in ((4, 64, 64), (16, 224, 224)):
            yield {}, [(batch, 3, *clip) for batch in _BATCHES]
    else:
        for side in (64, 128, 224, 256, 384):
            shapes = [(batch, 3, side, side) for batch in _BATCHES]
            size_option = "img_size" if family.startswith("timm.") else "image_size"
            yield from (({}, shapes), ({size_option: side}, shapes))


def _case(net, shapes, description):
    if ".detection." in type(net).__module__:
        model, arguments = Detect(net), ["image"]
    else:
        parameters = inspect.signature(net.forward).parameters.values()
        model = Call(net)
        arguments = [p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    example, other_values, *other_sizes = ({name: picture(shape) for name in arguments} for shape in shapes)
    calibrate_batch_norms(model.eval(), example)
    return make_case(model, example, other_values, other_sizes, description)


def build(family):
    member, failures = _small_member(family), []

    @functools.cache
    def create(**options):
        return _create(family, member, **options).eval()

    for options, shapes in _attempts(family):
        # Without normalisation, a deep stack of ReLUs needs the higher gain to pass its input on.
        for gain in (1, 1.4):
            try:
                net = create(**options)
                redraw_weights(net, gain)
                return [_case(net, shapes, member)]
            except Exception as error:
                failures.append((f"{member}, {options}, {shapes[0]}", error))
                if not isinstance(error, Unfit):
                    break
                if error.verdict == "random":
                    raise
    raise Unfit.after(failures) from failures[0][1]
