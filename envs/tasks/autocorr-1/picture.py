from typing import Any

import numpy as np
from scipy.signal import fftconvolve


def draw(figure: Any, solution: list[float], params: dict[str, Any]) -> None:
    (left, right), h = figure.subplots(1, 2), np.array(solution)
    if params["form"] == "overlap":
        span, title, curve = 1.0, "overlap at each shift", fftconvolve(h, 1 - h[::-1]) * 2 / len(h)
    else:  # Scaled to an integral of 1, so that the peak can be read off.
        span, h = 1 / 4, h * 2 * len(h) / h.sum()
        title, curve = "f * f", fftconvolve(h, h) / (2 * len(h))
    left.plot(np.linspace(-span, span, len(h) + 1), [*h, h[-1]], drawstyle="steps-post", lw=1)
    left.set_title(f"f, in {len(h):,} steps")
    right.plot(np.linspace(-2 * span, 2 * span, len(curve) + 2), [0, *curve, 0], color="C1", lw=1)
    right.axhline(curve.max(), color="0.5", ls=":", lw=1)
    right.set_title(title)
