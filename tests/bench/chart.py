"""Draws the figures that `run cpu --save FIGURES` wrote: `python tests/bench/chart.py FIGURES CHART.svg`.

Each row has a panel of its own, whose bars start at zero. The rows on which a peer costs less are named under them.
"""

import json
import sys
from pathlib import Path

OURS = "sansmcp"
CLIENTS = {OURS: "sansmcp", "typescript": "Official TypeScript", "mcp": "Official Python", "fastmcp": "FastMCP"}
ROWS = {
    "stdio": "A call over stdio",
    "stdio-64": "A call over stdio, 64 at once",
    "http-json": "A call over HTTP",
    "http-64": "A call over HTTP, 64 at once",
    "http-sse": "A call answered by an event stream",
    "checked-rows": "200 rows checked against a schema",
    "list-200": "A listing of 200 tools",
    "cold-start": "Start, import, connect and call",
}
# Middle tones, which can be read on a white page and on a dark one.
INK, OUR_COLOUR, PEERS_COLOUR = "#737c87", "#2f7fe0", "#9aa3ad"
PANEL_WIDTH, PANEL_HEIGHT, HEADING, LINE = 420, 118, 64, 19
NAME_WIDTH, LONGEST_BAR = 132, 200


def text(x, y, words, colour=INK, size=13, bold=False):
    weight = "bold" if bold else "normal"
    return f'<text x="{x:.0f}" y="{y}" fill="{colour}" font-size="{size}" font-weight="{weight}">{words}</text>'


def duration(microseconds):
    if microseconds < 1000:
        return f"{microseconds:.0f} µs"
    return f"{microseconds / 1000:,.{int(microseconds < 100_000)}f} ms"


def panel(x, y, title, costs):
    yield text(x, y, title, size=14, bold=True)
    for client, cost in costs.items():
        y += LINE
        is_ours, length = client == OURS, LONGEST_BAR * cost / max(costs.values())
        ink, fill = (OUR_COLOUR, OUR_COLOUR) if is_ours else (INK, PEERS_COLOUR)
        yield text(x, y, CLIENTS[client], ink, bold=is_ours)
        yield f'<rect x="{x + NAME_WIDTH}" y="{y - 11}" width="{length:.1f}" height="13" fill="{fill}"/>'
        yield text(x + NAME_WIDTH + length + 6, y, duration(cost), ink, bold=is_ours)


def losses(rows):
    return [
        f"{ROWS[row]}: sansmcp takes {costs[OURS] / costs[peer]:.2f} times the CPU of {CLIENTS[peer]}."
        for row, costs in rows.items()
        for peer in costs
        if costs[peer] < costs[OURS]
    ]


def draw(figures):
    rows = {row: {name: figures[row][name] for name in CLIENTS if name in figures[row]} for row in ROWS}
    title = "Client CPU for one operation. Shorter is better."
    parts = [text(0, 18, title, size=17, bold=True), text(0, 38, "Default settings. Each panel has its own scale.")]
    for index, (row, costs) in enumerate(rows.items()):
        down, across = divmod(index, 2)
        parts += panel(across * PANEL_WIDTH, HEADING + 8 + down * PANEL_HEIGHT, ROWS[row], costs)
    y = HEADING + (len(rows) + 1) // 2 * PANEL_HEIGHT
    if lines := losses(rows):
        parts.append(text(0, y + 8, "Where sansmcp is behind", size=14, bold=True))
        for line in lines:
            y += LINE
            parts.append(text(0, y + 8, line))
        y += LINE
    size = f'width="{2 * PANEL_WIDTH}" height="{y}" viewBox="0 0 {2 * PANEL_WIDTH} {y}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="Helvetica, Arial, sans-serif" role="img">'
    return "\n".join([start, f"<title>{title}</title>", *parts, "</svg>", ""])


if __name__ == "__main__":
    figures, chart = map(Path, sys.argv[1:])
    chart.write_text(draw(json.loads(figures.read_text())), encoding="utf-8")
