from exportsafe.rules import Pattern

PATTERN = Pattern(
    "numpy-call",
    title="NumPy on a tensor or a size",
    cause="NumPy computes outside the graph, so the export fails or keeps the example's result as a "
    "constant.",
    cure="The call is traced as torch's operators, with NumPy's dtypes. A call with no such form is "
    "refused at its line, and one that depends on no input stays NumPy.",
)
