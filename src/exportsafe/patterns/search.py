"""Finds the patterns that an error message, or a few words, are about."""

from __future__ import annotations

import collections
import itertools
import re
import unicodedata

from exportsafe.patterns.catalogue import Pattern, catalogue

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_OPERATOR = r"(?:aten|prims|torchvision)(?:\.|::)(\w+)"
# The rest of such a message may print the whole graph, with every operator in it.
_BLAMED = re.compile(rf"(?:op\W{{1,4}}|operator\W{{1,4}}|translating node[^\n]*?ops\.){_OPERATOR}", re.I)
_ENOUGH = 0.5
_FEW_WORDS = 8


def search(text: str) -> list[Pattern]:
    """The best match first; none if nothing fits."""
    text, patterns = _COLOUR.sub("", unicodedata.normalize("NFKC", text)), catalogue()
    named = [*re.findall(r"\(see:\s+([a-z0-9-]+)\)", text), "-".join(_words(text.replace("_", " ")))]
    if found := [patterns[name] for name in dict.fromkeys(named) if name in patterns]:
        return found
    scores = _by_symptom(text)
    mentioned = set(re.findall(_OPERATOR, text))
    blamed = {name.strip("_") for name in _BLAMED.findall(text) or mentioned if name}
    is_short = len(_words(text)) <= _FEW_WORDS
    for name, pattern in patterns.items():
        if len(blamed) <= 2 and blamed & _operators(pattern):
            scores[name] += 1
        elif is_short and not mentioned:
            scores[name] = max(scores[name], _by_keywords(text, pattern))
    ranked = sorted(scores, key=lambda name: -scores[name])
    return [patterns[name] for name in ranked if scores[name] >= _ENOUGH]


def _words(text: str) -> list[str]:
    """Without numbers, which differ from one model's message to the next."""
    return re.findall(r"[a-z][a-z_]*", text.lower())


def _pairs(text: str) -> set[tuple[str, str]]:
    return set(itertools.pairwise(_words(text)))


def _by_symptom(text: str) -> dict[str, float]:
    """The share of each symptom that the text holds. Wording that many symptoms share counts for little."""
    symptoms = {name: pattern.recipe.symptom for name, pattern in catalogue().items()}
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
            share = 0  # the same complaint about another operator
        scores[name] = share
    return scores


def _operators(pattern: Pattern) -> set[str]:
    names = (re.search(_OPERATOR, str(target)) for target in pattern.targets)
    return {name[1].strip("_") for name in names if name}


def _by_keywords(text: str, pattern: Pattern) -> float:
    wanted = set(_words(text)) - {"torch", "nn", "functional", "f"}
    title = set(_words(f"{pattern.id} {pattern.title}"))
    if not wanted or not wanted <= title | _operators(pattern) | set(_words(pattern.cause)):
        return 0
    return 0.9 if wanted <= title else 0.7 if wanted & (title | _operators(pattern)) else 0
