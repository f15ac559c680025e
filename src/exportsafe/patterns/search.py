"""Finds the patterns that an error message, or a few words, are about."""

import collections
import itertools
import re
import unicodedata

from exportsafe.patterns.catalogue import documented
from exportsafe.rules import Pattern

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_OPERATOR = r"(?:aten|prims|torchvision)(?:\.|::)(\w+)"
# The rest of such a message may print the whole graph, with every operator in it.
_UNCONVERTED = re.compile(r"(?:OpOverload\(op=|operator\s)\W{0,3}(\w+)(?:\.|::)(\w+)")
_TRANSLATED = re.compile(rf"translating node[^\n]*?ops\.{_OPERATOR}")
# Several faults in Python code give one message. The statement in the traceback tells them apart.
_STATEMENTS = {"if": "tensor-branch", "while": "tensor-loop", "for": "tensor-loop", "assert": "runtime-check"}
_COMMONEST = ("tensor-branch", "symbolic-size")
_ENOUGH = 0.5
_FEW_WORDS = 8


def search(text: str) -> list[Pattern]:
    """The best match first; none if nothing fits."""
    text, patterns = _COLOUR.sub("", unicodedata.normalize("NFKC", text)), documented()
    named = [*re.findall(r"\(see:\s+([a-z0-9-]+)\)", text), "-".join(_words(text.replace("_", " ")))]
    if found := [patterns[name] for name in dict.fromkeys(named) if name in patterns]:
        return found
    scores = _by_symptom(text)
    unconverted = _UNCONVERTED.search(text)
    if unconverted and unconverted[1] not in ("aten", "prims", "torchvision"):
        return [patterns["custom-operator"]]
    mentioned = [unconverted[2]] if unconverted else _TRANSLATED.findall(text) or re.findall(_OPERATOR, text)
    blamed = set(map(_stem, mentioned))
    for name, pattern in patterns.items():
        if len(blamed) <= 2 and blamed & _operators(pattern):
            same_kind = ("complex" in name) == ("complex" in text.lower())
            is_named = any(operator in pattern.recipe.symptom for operator in blamed)
            scores[name] = 1 + same_kind + (is_named / 2 if unconverted else scores[name])
        elif unconverted:
            scores[name] = 0  # the same complaint about other operators
        elif len(_words(text)) <= _FEW_WORDS and not blamed:
            scores[name] = max(scores[name], _by_keywords(text, pattern))
    statements = re.findall(rf'File "(?![^"]*-packages)[^\n]*\s+({"|".join(_STATEMENTS)})\b', text)
    likeliest = [*(_STATEMENTS[word] for word in statements[-1:]), *_COMMONEST, *patterns]
    ranked = sorted(scores, key=lambda name: (-round(scores[name], 6), likeliest.index(name)))
    return [patterns[name] for name in ranked if scores[name] >= _ENOUGH]


def _stem(operator: str) -> str:
    """The same for an operator's in-place, private and unchecked forms."""
    return re.sub(r"_(ex|forward)$", "", operator.strip("_"))


def _words(text: str) -> list[str]:
    """Without numbers, which differ from one model's message to the next."""
    return re.findall(r"[a-z][a-z_]*", text.lower())


def _pairs(text: str) -> set[tuple[str, str]]:
    return set(itertools.pairwise(_words(text)))


def _by_symptom(text: str) -> dict[str, float]:
    """The share of each symptom that the text holds. Wording that many symptoms share counts for little."""
    symptoms = {name: pattern.recipe.symptom for name, pattern in documented().items()}
    spread = collections.Counter(pair for symptom in symptoms.values() for pair in _pairs(symptom))
    present, letters = _pairs(text), "".join(_words(text))  # a terminal may wrap a line inside a word
    scores = {}
    for name, symptom in symptoms.items():
        weights = {pair: 1 / spread[pair] for pair in _pairs(symptom)}
        share = sum(weights[pair] for pair in weights.keys() & present) / (sum(weights.values()) or 1)
        whole = "".join(_words(symptom))
        if whole and whole in letters:
            share = 1 + min(len(whole), 100) / 200
        elif re.search(_OPERATOR, symptom):
            share = 0
        scores[name] = share
    return scores


def _operators(pattern: Pattern) -> set[str]:
    names = (re.search(_OPERATOR, str(target)) for target in (*pattern.targets, pattern.recipe.symptom))
    return {_stem(name[1]) for name in names if name}


def _by_keywords(text: str, pattern: Pattern) -> float:
    wanted = set(_words(text)) - {"torch", "nn", "functional", "f"}
    title = set(_words(f"{pattern.id} {pattern.title}"))
    if not wanted or not wanted <= title | _operators(pattern) | set(_words(pattern.cause)):
        return 0
    return 0.9 if wanted <= title else 0.7 if wanted & (title | _operators(pattern)) else 0
