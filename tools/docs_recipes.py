"""MkDocs hook: adds a page for each pattern, and the index that finds them by their symptom."""

import html

from mkdocs.structure.files import File

from exportsafe.patterns.catalogue import documented
from exportsafe.patterns.pages import render

SECTIONS = {
    "error": "The export or the file fails",
    "wrong": "The graph is silently wrong",
    "slow": "The graph is slow",
}


def index():
    lines = [
        "# Recipes by symptom",
        "",
        "What plain `torch.onnx.export` does. `exportsafe explain` finds these from a pasted error.",
    ]
    for outcome, heading in SECTIONS.items():
        lines += ["", f"## {heading}"]
        for pattern in documented().values():
            if pattern.recipe.outcome == outcome:
                symptom = " ".join(pattern.recipe.symptom.split())
                symptom = f"<code>{html.escape(symptom)}</code>" if outcome == "error" else symptom
                lines += ["", f"- [{pattern.id}]({pattern.id}.md): {pattern.title}.<br>{symptom}"]
    return "\n".join(lines) + "\n"


def on_files(files, config):
    pages = {"index": index()} | {name: render(pattern) for name, pattern in documented().items()}
    for name, text in pages.items():
        files.append(File.generated(config, f"recipes/{name}.md", content=text))
    return files
