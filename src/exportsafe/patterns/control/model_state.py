from exportsafe.rules import Pattern

PATTERN = Pattern(
    "model-state",
    title="State that `forward` keeps for its next call",
    cause="A buffer or attribute that `forward` changes is frozen at its value before the first call.",
    cure="It becomes the input `state_in.NAME` and the output `state_out.NAME`; `exportsafe.load` "
    "carries it. A cache that only saves time is not state.",
)
