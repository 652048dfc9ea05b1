"""Draws a few rows of the table as bars, in SVG."""

ROWS = ("Turns a second", "Step, median ms", "Step 200, ms")
NOTES = ("more is better", "less is better", "less is better")
WIDTH, LABELS, LONGEST, LINE = 720, 190, 460, 22


def draw(table: dict[str, dict[str, float]]) -> str:
    parts, y = [], 6
    for title, note in zip(ROWS, NOTES, strict=True):
        y += LINE
        parts.append(
            f'<text x="12" y="{y}"><tspan font-weight="bold">{title}</tspan> ({note})</text>'
        )
        for name, value in table[title].items():
            y += LINE
            length = round(LONGEST * value / max(table[title].values()))
            colour = "#2f55d4" if name == "longturn" else "#a9afbb"
            parts += [
                f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="{LABELS}" y="{y - 13}" width="{length}" height="16" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6}" y="{y}">{value:.1f}</text>',
            ]
        y += LINE // 2
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 6}"'
    head += ' font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
