"""Every model type of transformers, built from its default config made small."""

import importlib
import itertools

import torch
import transformers
from transformers.models.auto import modeling_auto

from zoo import transformers_inputs
from zoo.cases import Call, Unfit, calibrate_batch_norms, make_case, redraw_weights
from zoo.small_configs import LADDER, Shrinker
from zoo.transformers_inputs import EXAMPLE, OTHER_SIZES, OTHER_VALUES

PACKAGES = ("transformers",)
_MOST_ELEMENTS = 26e6
_TASKS = (
    "IMAGE_TEXT_TO_TEXT",
    "SEQ_TO_SEQ_CAUSAL_LM",
    "SPEECH_SEQ_2_SEQ",
    "MASKED_LM",
    "CAUSAL_LM",
    "OBJECT_DETECTION",
    "CTC",
)


def names():
    return sorted(transformers.CONFIG_MAPPING.keys())


def _model_classes(model_type):
    """The class with the usual head, then the bare model; else what its module has for this config."""
    tables = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in _TASKS]
    listed = [table[model_type] for table in tables if model_type in table][:1]
    listed.append(modeling_auto.MODEL_MAPPING_NAMES.get(model_type, ""))
    listed = [name if isinstance(name, str) else name[0] for name in listed]
    config_class = transformers.CONFIG_MAPPING[model_type]
    if classes := [getattr(transformers, name) for name in listed if name and hasattr(transformers, name)]:
        return list(dict.fromkeys(classes))
    module = importlib.import_module(config_class.__module__.replace(".configuration_", ".modeling_"))
    return [
        value
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, transformers.PreTrainedModel)
        and value.config_class is config_class
        and value.forward is not torch.nn.Module.forward
    ][:2]


def _build_model(model_class, config):
    with torch.device("meta"):
        sketch = model_class(config)
    elements = sum(x.numel() for x in itertools.chain(sketch.parameters(), sketch.buffers()))
    if elements > _MOST_ELEMENTS:
        raise MemoryError(f"{elements / 1e6:.0f} million weights")
    model = model_class(config).float().eval()
    redraw_weights(model)
    return model


def _attempt(model_class, default, plan):
    """A case, or None, and the errors met on the way."""
    description, failures = f"{model_class.__name__}, {plan.name}", []
    try:
        arguments = transformers_inputs.argument_lists(model_class)
        model = Call(_build_model(model_class, Shrinker(plan).shrink(default))).eval()
    except Exception as error:
        return None, [(description, error)]
    for make in transformers_inputs.makers(model.net, arguments):
        try:
            calibrate_batch_norms(model, example := make(EXAMPLE))
            return make_case(
                model, example, make(OTHER_VALUES), map(make, OTHER_SIZES), description
            ), failures
        except Exception as error:
            if isinstance(error, Unfit) and error.verdict == "random":
                raise
            failures.append((f"{description}, {'+'.join(make.names)} in layout {make.layout}", error))
    return None, failures


def build(model_type):
    classes = _model_classes(model_type)
    if not classes:
        raise Unfit("not buildable", "no model class takes this config")
    default, failures = transformers.CONFIG_MAPPING[model_type](), []
    messages = {model_class: [] for model_class in classes}
    for plan, model_class in itertools.product(LADDER, classes):
        seen = messages[model_class]
        if len(seen) == 6 and len(set(seen)) == 1:  # an error that outlasts six plans is not about sizes
            continue
        case, errors = _attempt(model_class, default, plan)
        if case:
            return [case]
        failures += errors
        seen.append(str(errors[0][1]))
    raise Unfit.after(failures) from failures[0][1]
