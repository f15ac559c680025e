from exportsafe.rules import Pattern

PATTERN = Pattern(
    "flex-attention",
    title="flex_attention, with its score_mod and block mask",
    cause="It is a higher-order operator, which has no lowering.",
    cure="The score_mod and mask_mod are applied to the whole matrix of scores, as torch does without "
    "torch.compile. The graph therefore does not save the work of masked blocks.",
)
