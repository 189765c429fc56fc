"""What the charts of the demo and of the benchmark are drawn with."""

from html import escape

RULE, MUTED = "#d1d9e0", "#59636e"
RED, BROWN, BLUE = "#cf222e", "#9a6700", "#0969da"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f"<text x='{x:.1f}' y='{y:.1f}' {style}>{escape(words)}</text>"


def document(title: str, width: int, height: int, parts: list[str]) -> str:
    """A white card under its title, which reads as well on a dark page."""
    head = [
        f"<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}'"
        f" viewBox='0 0 {width} {height}' role='img' font-family='Helvetica, Arial, sans-serif'"
        f" font-size='14' fill='#1f2328'><title>{escape(title)}</title>",
        f"<rect x='.5' y='.5' width='{width - 1}' height='{height - 1}' rx='8' fill='#fff'"
        f" stroke='{RULE}'/>",
        text(24, 32, title, "font-size='16' font-weight='bold'"),
    ]
    return "\n".join([*head, *parts, "</svg>\n"])
