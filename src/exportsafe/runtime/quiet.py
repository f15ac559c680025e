"""Keeps torch's logs and page-long errors out of our own output."""

from __future__ import annotations

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Iterator

_LONGEST = 240


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def causes(error: BaseException) -> list[BaseException]:
    """The error and those that it was raised from, outermost first."""
    chain = [error]
    while chain[-1].__cause__ is not None and chain[-1].__cause__ not in chain:
        chain.append(chain[-1].__cause__)
    return chain


def shortened(text: str) -> str:
    line = re.sub(r"\x1b\[[0-9;]*m", "", (text.strip().splitlines() or [""])[0])
    line = " ".join(line.split())
    return line if len(line) <= _LONGEST else line[:_LONGEST] + "..."


def first_line(error: BaseException) -> str:
    """Of the innermost cause, which is the one that says what happened."""
    root = causes(error)[-1]
    return shortened(f"{type(root).__name__}: {str(root).strip()}").rstrip(": ")
