"""Draws the medians that `nights --save FILE` wrote: benchmarks/run plot FILE > docs/figures.svg"""

import json
import sys
from pathlib import Path

from benchmarks.feed import NIGHTS

LABEL, PANEL, ROW = 90, 250, 18


def main() -> None:
    medians: dict[str, dict[str, list[float]]] = json.loads(Path(sys.argv[1]).read_text())
    shapes, y = [], 0

    def text(x: float, words: str, weight: str = "normal") -> None:
        shapes.append(f'<text x="{x:.0f}" y="{y}" font-weight="{weight}">{words}</text>')

    for database, tools in medians.items():
        y += ROW + 10
        text(8, database, "bold")
        for night, title in enumerate(NIGHTS):
            text(LABEL + night * PANEL, title, "bold")
        scale = (PANEL - 60) / max(max(seconds) for seconds in tools.values())
        for tool, nights in tools.items():
            y += ROW
            text(8, tool)
            colour = "#1f6feb" if tool == "importer" else "#afb8c1"
            for night, seconds in enumerate(nights):
                x, width = LABEL + night * PANEL, seconds * scale
                shapes.append(
                    f'<rect x="{x}" y="{y - 11}" width="{width:.0f}" height="13" fill="{colour}"/>'
                )
                text(x + width + 5, f"{seconds:.1f} s")
    size = f'width="{LABEL + len(NIGHTS) * PANEL}" height="{y + 14}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    print(f'<rect {size} fill="white"/>', *shapes, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
