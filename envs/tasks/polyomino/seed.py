# EVOLVE-BLOCK-START
def solve(text):
    numbers = map(int, text.split())
    pieces = [[(next(numbers), next(numbers)) for _ in range(next(numbers))] for _ in range(next(numbers))]
    boxes = []
    for n, cells in enumerate(pieces):
        xs, ys = zip(*cells, strict=True)
        boxes.append((max(xs) - min(xs) + 1, max(ys) - min(ys) + 1, len(cells), min(xs), min(ys), n))
    lines, x, y, right, top, limit = {}, 0, 0, 0, 0, float(row_width(len(pieces)))
    for width, height, _, left, bottom, n in sorted(boxes, key=lambda box: -float(priority(*box[:3]))):
        if x + width > limit:
            x, y = 0, top
        lines[n] = f"{x - left} {y - bottom} 0 0"
        x, right, top = x + width, max(right, x + width), max(top, y + height)
    return "\n".join([f"{right} {top}", *(lines[n] for n in range(len(pieces)))])


def row_width(count):
    """The pieces' bounding boxes are laid side by side, in rows of this width."""
    return 10.0 * count


def priority(width, height, cells):
    """The piece with the highest priority is placed first."""
    value = 0.0 * cells
    return value


# EVOLVE-BLOCK-END
