"""A dot chart of speed-ups on a logarithmic axis, as SVG."""

import math
from html import escape

from measuring import figure

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 760, 215, 700, 62, 19
_COLOURS = ("#1f6fb2", "#d9822b", "#6b7280")


def _text(x, y, words, anchor="start", extra=""):
    return f'<text x="{x:.1f}" y="{y + 4}" text-anchor="{anchor}"{extra}>{escape(words)}</text>'


def _mark(series, x, y):
    """Each series has a shape too, for readers who cannot tell the colours apart."""
    colour = _COLOURS[series]
    if series == 0:
        return f'<circle cx="{x:.1f}" cy="{y}" r="4.5" fill="{colour}"/>'
    outline = "m-4.5 0l4.5 -4.5l4.5 4.5l-4.5 4.5z" if series == 1 else "m-3 -3l6 6m0 -6l-6 6"
    return f'<path d="M{x:.1f} {y}{outline}" fill="none" stroke="{colour}" stroke-width="1.5"/>'


def draw(title, names, rows):
    """`rows` maps a label to quartiles, or None, for up to three `names`. The first ranks the rows."""
    numbers = [1, *(n for row in rows.values() for quartiles in row for n in quartiles or ())]
    low, high = math.log10(min(numbers) / 1.2), math.log10(max(numbers) * 1.2)
    bottom = _TOP + _ROW * len(rows)

    def place(number):
        return _LEFT + (_RIGHT - _LEFT) * (math.log10(number) - low) / (high - low)

    parts = [f"<title>{escape(title)}</title>", '<rect width="100%" height="100%" fill="white"/>']
    parts.append(_text(12, 16, title, extra=' font-size="14" font-weight="bold"'))
    for series, name in enumerate(names):
        parts += [_mark(series, _LEFT + 170 * series, 42), _text(_LEFT + 170 * series + 10, 42, name)]
    for tick in (step * 10.0**power for power in range(math.floor(low), math.ceil(high)) for step in (1, 3)):
        if low <= math.log10(tick) <= high:
            colour = "#222" if tick == 1 else "#ddd"
            parts.append(f'<path d="M{place(tick):.1f} {_TOP - 4}V{bottom}" stroke="{colour}"/>')
            parts.append(_text(place(tick), bottom + 12, f"{tick:g}x", "middle"))
    ranked = sorted(rows.items(), key=lambda item: -item[1][0][1] if item[1][0] else 0)
    for number, (label, row) in enumerate(ranked):
        y = _TOP + _ROW * number + _ROW // 2
        parts += [_text(_LEFT - 10, y, label, "end"), f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#eee"/>']
        for series, quartiles in enumerate(row):
            if quartiles:
                first, median, third = map(place, quartiles)
                parts.append(f'<path d="M{first:.1f} {y}H{third:.1f}" stroke="{_COLOURS[series]}"/>')
                parts.append(_mark(series, median, y))
        words = f"{figure(row[0][1])}x" if row[0] else "fails"
        parts.append(_text(_WIDTH - 12, y, words, "end", f' fill="{_COLOURS[0]}"'))
    size = f'viewBox="0 0 {_WIDTH} {bottom + 28}" width="{_WIDTH}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, *parts, "</svg>", ""])
