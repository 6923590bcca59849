"""Colors as users give them, and how different two of them look."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mjx_mm.util.errors import InputError

type Color = Sequence[float] | np.ndarray

SAME_COLOR_DISTANCE = 0.08  # by `get_color_distance`, within which the detector takes two colors for one


def check_color(name: str, color: Any) -> np.ndarray:
    """Return a color from 0 to 255 as an array, or raise an `InputError`."""
    try:
        values = np.array(color, float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.shape != (3,) or not ((values >= 0) & (values <= 255)).all():
        raise InputError(f"{name} must be (red, green, blue), each from 0 to 255, got {color!r}")
    if values.max() <= 1 and np.asarray(color).dtype.kind == "f" and values.any():
        raise InputError(f"{name} runs from 0 to 255, and {color!r} seems to run from 0 to 1")
    return values


def get_color_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare RGB in [0, 1] by chromaticity, and far less by brightness, which the lighting changes."""
    first, second = first + 0.04, second + 0.04
    first_sum, second_sum = first.sum(axis=-1, keepdims=True), second.sum(axis=-1, keepdims=True)
    chromaticity_distance = np.linalg.norm(first / first_sum - second / second_sum, axis=-1)
    return np.hypot(1.3 * chromaticity_distance, 0.17 * np.log(first_sum / second_sum)[..., 0])
