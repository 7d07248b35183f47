"""Shepherd beside its peers, as bars in an SVG that brings its own background, to suit any page."""

from collections.abc import Iterator, Sequence
from html import escape

import click

from tests.bench.report import number

PANELS = [
    ("overhead", "jobs/s", "No-op model, 64 connections"),
    ("latency", "ms", "No-op model, 1 connection"),
    ("batching", "jobs/s", "Batching, 64 connections"),
    ("real-model", "jobs/s", "all-MiniLM-L6-v2, 64 connections"),
]
CAPTIONS = {"jobs/s": "Jobs a second; longer is better", "ms": "Median latency in ms; shorter is better"}
LIMITS = ("bare aiohttp", "limit", "plain loop")
MARGIN, PANEL, LABEL, BAR, ROW, HEAD, GAP = 24, 416, 96, 244, 26, 46, 18
STYLE = """
text { font: 13px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328; }
.paper { fill: #fff; }
.title { font-size: 15px; font-weight: 600; }
.note { font-size: 12px; fill: #59636e; }
text.ours { font-weight: 600; }
rect.ours { fill: #0969da; }
rect.peer { fill: #9aa4af; }
rect.limit { fill: none; stroke: #9aa4af; stroke-dasharray: 3 2; }
line { stroke: #1f2328; opacity: 0.6; }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3; }
  .paper { fill: #0d1117; }
  .note { fill: #9ea7b1; }
  rect.ours { fill: #4493f8; }
  rect.peer { fill: #656c76; }
  line { stroke: #e6edf3; }
}
"""
"""No CSS variables: viewers that use librsvg would draw everything black."""


def draw(results: dict) -> str:
    panels = []
    for name, unit, title in PANELS:
        figures = results["workloads"].get(name, {}).get("figures", [])
        if figures := [figure for figure in figures if figure["unit"] == unit]:
            panels.append((title, unit, figures))
    if not panels:
        raise click.ClickException("These results have no workload with peers, so there is nothing to draw.")
    shapes, top = [], MARGIN
    for pair in (panels[first : first + 2] for first in range(0, len(panels), 2)):
        for column, panel in enumerate(pair):
            shapes += _panel(MARGIN + column * PANEL, top, *panel)
        top += HEAD + ROW * max(len(figures) for *_, figures in pair) + GAP
    machine = results["machine"]
    notes = [
        f"Medians on {machine['cores']} cores of {machine['processor']}. "
        "Lines span the rounds. Dashed bars are limits, not peers.",
        "Shepherd and Celery sync every job to disk. Mosec and LitServe keep no jobs.",
    ]
    shapes += [_text(MARGIN, top + 6 + 17 * line, note, "note") for line, note in enumerate(notes)]
    width, height = 2 * PANEL + MARGIN, top + 17 * len(notes) + 10
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img">',
            "<title>Shepherd's rate and latency beside its peers'</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="paper" width="{width}" height="{height}" rx="8"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(left: int, top: int, title: str, unit: str, figures: Sequence[dict]) -> Iterator[str]:
    """The best comes first. Bars start at zero."""
    yield _text(left, top + 12, title, "title")
    yield _text(left, top + 30, CAPTIONS[unit], "note")
    scale, zero = BAR / max(max(figure["samples"]) for figure in figures), left + LABEL
    for row, figure in enumerate(sorted(figures, key=lambda figure: figure["median"], reverse=unit != "ms")):
        name, y = figure["name"].removesuffix(" p50"), top + HEAD + ROW * row + 9
        kind = "ours" if name == "Shepherd" else "limit" if name in LIMITS else "peer"
        low, high = (zero + scale * end(figure["samples"]) for end in (min, max))
        yield _text(left, y + 4.5, name, kind)
        length = scale * figure["median"]
        yield f'<rect class="{kind}" x="{zero}" y="{y - 9}" width="{length:.1f}" height="18"/>'
        if high - low >= 1:
            yield f'<line x1="{low:.1f}" x2="{high:.1f}" y1="{y}" y2="{y}"/>'
        yield _text(high + 6, y + 4.5, number(figure["median"]), kind)


def _text(x: float, y: float, words: str, kind: str) -> str:
    return f'<text class="{kind}" x="{x:.1f}" y="{y:.1f}">{escape(words)}</text>'
