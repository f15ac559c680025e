from exportsafe.rules import Pattern

PATTERN = Pattern(
    "scripted-code",
    title="A scripted or traced function or module",
    cause="TorchScript is not traced: a branch in it fails, and a scripted model is refused.",
    cure="Its graph is interpreted, so its branches and loops become If and Loop and its sizes stay dynamic.",
)
