"""The connected regions of a mask, and their outlines."""

from typing import NamedTuple

import numpy as np


class Region(NamedTuple):
    """The pixels of one 4-connected region."""

    rows: np.ndarray
    columns: np.ndarray

    @property
    def area(self) -> int:
        return len(self.rows)

    @property
    def centre(self) -> np.ndarray:
        """The centroid as (x, y). The top left pixel spans 0 to 1."""
        return np.array([self.columns.mean(), self.rows.mean()]) + 0.5


class Outline(NamedTuple):
    points: np.ndarray  # (count, 2): x and y, at which the logit crosses 0
    outer_pixels: tuple[np.ndarray, np.ndarray]  # for each point, the row and the column two pixels outwards
    is_on_border: np.ndarray  # whether that pixel is outside the image, in which case it is clipped


def find_regions(mask: np.ndarray, min_area: int = 1) -> list[Region]:
    """Return the regions of a boolean image, the largest first."""
    stride = mask.shape[1] + 1  # A column of False ends each row's last run.
    padded = np.zeros((mask.shape[0], stride), bool)
    padded[:, :-1] = mask
    pixels = np.flatnonzero(padded)
    if len(pixels) < min_area:
        return []
    first_indices = np.flatnonzero(np.diff(pixels, prepend=-2) > 1)
    lengths = np.diff(first_indices, append=len(pixels))
    starts = pixels[first_indices]
    ends = starts + lengths

    # Union-find over the runs. Those that touch a run from above are consecutive.
    parents = list(range(len(starts)))

    def find_root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    firsts = np.searchsorted(ends, starts - stride, side="right").tolist()
    lasts = np.searchsorted(starts, ends - stride).tolist()
    for run, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        for upper_run in range(first, last):
            parents[find_root(run)] = find_root(upper_run)

    labels = np.repeat([find_root(run) for run in range(len(starts))], lengths)
    areas = np.bincount(labels)
    kept_labels = sorted(np.flatnonzero(areas >= min_area), key=lambda label: -areas[label])
    return [Region(*np.divmod(pixels[labels == label], stride)) for label in kept_labels]


_STEPS = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])  # as (row, column)


def trace_outline(region: Region, logits: np.ndarray) -> Outline:
    """Return the outline of a region of `logits > 0`, to a fraction of a pixel."""
    height, width = logits.shape
    padded = np.full((height + 2, width + 2), -1.0, np.float32)
    padded[1:-1, 1:-1] = logits
    indices = (region.rows + 1) * (width + 2) + region.columns + 1
    neighbour_logits = padded.take(indices + (_STEPS @ [width + 2, 1])[:, None])
    sides, members = np.nonzero(neighbour_logits <= 0)
    inner_logits = padded.take(indices[members])
    fractions = inner_logits / (inner_logits - neighbour_logits[sides, members])
    pixels = np.column_stack([region.rows[members], region.columns[members]])
    points = pixels + 0.5 + fractions[:, None] * _STEPS[sides]
    outer_pixels = pixels + 2 * _STEPS[sides]
    clipped = np.clip(outer_pixels, 0, [height - 1, width - 1])
    return Outline(points[:, ::-1], (clipped[:, 0], clipped[:, 1]), (clipped != outer_pixels).any(axis=1))
