"""Plots counts and their ranges as SVG."""

from collections.abc import Mapping
from html import escape
from itertools import cycle

type Series = list[tuple[float, float, float, float]]  # rows of x, count, low and high

WIDTH, HEIGHT, MARGIN = 900, 260, 44
COLOURS = "#2563eb", "#db2777", "#0d9488", "#d97706", "#7c3aed", "#65a30d", "#dc2626", "#0891b2"


def plot(series: Mapping[str, Series], timed: bool) -> str:
    """x is seconds if `timed`, and otherwise each photo's number."""
    rows = [row for each in series.values() for row in each]
    first, last = min(row[0] for row in rows), max(row[0] for row in rows)
    top = 4 * -(-round(max(1.0, *(min(row[3], 1.5 * row[1]) for row in rows))) // 4)

    def at(x: float, y: float) -> str:
        share = (x - first) / (last - first) if last > first else 0.5
        left = MARGIN + 8 + share * (WIDTH - 2 * MARGIN)
        return f"{left:.1f},{HEIGHT - MARGIN - min(y, top) / top * (HEIGHT - MARGIN - 12):.1f}"

    parts = []
    for y in range(0, top + 1, top // 4):
        level = at(first, y).split(",")[1]
        parts.append(f'<path d="M{MARGIN},{level}H{WIDTH}" stroke="currentColor" opacity=".15"/>')
        parts.append(f'<text x="{MARGIN - 4}" y="{level}" dy="4" text-anchor="end">{y}</text>')
    for x, anchor in ((first, "start"), (last, "end")):
        label = f"{x:g} s" if timed else f"photo {x:g}"
        left = at(x, 0).split(",")[0]
        parts.append(f'<text x="{left}" y="{HEIGHT - 26}" text-anchor="{anchor}">{label}</text>')
    legend = []
    for (name, each), colour in zip(series.items(), cycle(COLOURS)):
        ranges = "".join(f"M{at(x, low)}L{at(x, high)}" for x, _, low, high in each)
        places = [at(x, count) for x, count, *_ in each]
        line = (
            "M" + "L".join(places)
            if timed and len(each) > 1
            else "".join(f"M{p}h0" for p in places)
        )
        style = f'stroke="{colour}" fill="none" stroke-linecap="round"'
        parts.append(f'<path d="{ranges}" {style} opacity=".3" stroke-width="2"/>')
        parts.append(f'<path d="{line}" {style} stroke-width="{2 if "L" in line else 7}"/>')
        legend.append(f'<tspan fill="{colour}" dx="12">● {escape(name)}</tspan>')
    return (
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="The counts and their ranges" '
        f'font-size="13" fill="currentColor">{"".join(parts)}'
        f'<text x="{MARGIN}" y="{HEIGHT - 5}">{"".join(legend)}</text></svg>'
    )
