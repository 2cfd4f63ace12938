#!/usr/bin/env python3
"""Turn the output of compare.py into a Markdown table, and draw it as a bar chart.

compare.py ... | chart.py docs/performance.svg
"""

import html
import math
import re
import statistics
import sys
from pathlib import Path

PEERS = {
    "tf": "TensorFlow",
    "tf-xla": "XLA",
    "jax": "JAX",
    "torch": "PyTorch",
    "torch-compile": "torch.compile",
}
LEFT, WIDTH, ROW = 190, 420, 26


def read(lines):
    """(name, our milliseconds, the fastest peer, its milliseconds, the ratio) of each that passed."""
    for line in lines:
        if not line.startswith(" "):
            name, times = line.strip().rpartition(":")[2], {}
        elif found := re.match(r"  (\S+) +([\d.]+) ms", line):
            times[found[1]] = float(found[2])
        elif found := re.match(r"  ([\d.]+)x the fastest peer \((\S+)\)", line):
            ours = next(time for who, time in times.items() if who.startswith("headrace"))
            yield name, ours, PEERS.get(found[2], found[2]), times[found[2]], float(found[1])


def draw(rows):
    top = math.ceil(max(row[-1] for row in rows))
    bottom, scale = 40 + ROW * len(rows), WIDTH / top
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 150}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="22" font-weight="bold">Speed-up over the fastest peer</text>',
    ]
    for tick in range(top + 1):
        x, colour = LEFT + tick * scale, "#555" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x:.0f} 36V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x:.0f}" y="{bottom + 18}" text-anchor="middle">{tick}x</text>')
    for number, (name, _, peer, _, ratio) in enumerate(rows):
        y, length = 40 + ROW * number, ratio * scale
        parts.append(f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{html.escape(name)}</text>')
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="18" fill="#2b6f9e"/>')
        parts.append(
            f'<text x="{LEFT + length + 6:.0f}" y="{y + 14}">{ratio:.1f}x {html.escape(peer)}</text>'
        )
    return "\n".join([*parts, "</svg>\n"])


def main():
    rows = list(read(sys.stdin))
    print("| Workload | headrace (ms) | Fastest peer | Its time (ms) | Speed-up |\n|---|--:|---|--:|--:|")
    for name, ours, peer, theirs, ratio in rows:
        print(f"| `{name}` | {ours:.3g} | {peer} | {theirs:.3g} | {ratio:.2f}x |")
    print(f"| Geometric mean | | | | **{statistics.geometric_mean(row[-1] for row in rows):.2f}x** |")
    for path in sys.argv[1:]:
        Path(path).write_text(draw(rows))


if __name__ == "__main__":
    main()
