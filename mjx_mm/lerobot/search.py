"""Choose where to look next, from what the earlier scans could not see."""

import numpy as np

from mjx_mm.kernel import frames

SEARCH_RADIUS = 1.3  # metres from the start
_CELL_SIZE = 0.1  # metres
_VIEWPOINT_RADII = (0.3, 0.55, 0.8)  # metres from the start
_CLEARANCE = 0.33  # metres from a disc, in which the robot can turn
_RANGES = (0.0, 0.2, 0.25, 1.15, 1.6)  # metres from a viewpoint
_DETECTION_CHANCES = (0.0, 0.0, 0.95, 0.95, 0.0)  # at those ranges
_CUE_RANGE = 0.7  # metres, like the next
_MIN_DISPLACEMENT = 0.25
_CUE_GAIN = 100.0  # cells
_SCAN_COST = 2.0  # the metres that the robot drives in the time of a scan


def _make_cells() -> np.ndarray:
    axis = np.arange(-SEARCH_RADIUS, SEARCH_RADIUS + _CELL_SIZE / 2, _CELL_SIZE)
    cells = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    return cells[np.linalg.norm(cells, axis=1) < SEARCH_RADIUS]


_CELLS = _make_cells()
_DIRECTIONS = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(8) * np.pi / 4])
_VIEWPOINTS = np.vstack([radius * _DIRECTIONS for radius in _VIEWPOINT_RADII])


class SearchMap:
    """For each cell of the floor, the chance that a target there has been missed. `discs` are rows of x, y and radius.

    Everything is in the world frame.
    """

    def __init__(self) -> None:
        self._miss_chances = np.ones(len(_CELLS))

    @staticmethod
    def _get_detection_chances(viewpoints: np.ndarray, discs: np.ndarray) -> np.ndarray:
        """Return (viewpoints, cells). A disc hides what is behind it."""
        offsets = _CELLS - viewpoints[:, None]
        ranges = np.linalg.norm(offsets, axis=-1)
        chances = np.interp(ranges, _RANGES, _DETECTION_CHANCES)
        for *centre, radius in discs:
            to_centre = (centre - viewpoints)[:, None]
            along, across = np.moveaxis(frames.seen_along(frames.unit(to_centre), offsets), -1, 0)
            distance = np.linalg.norm(to_centre, axis=-1)
            chances *= (along < distance) | (abs(across) * distance > (radius + 0.02) * along)
        return chances

    def add_scan(self, position: np.ndarray, discs: np.ndarray) -> None:
        """Record a full turn at `position`."""
        self._miss_chances *= 1 - self._get_detection_chances(position[None], discs)[0]

    def choose_viewpoint(self, position: np.ndarray, discs: np.ndarray, cue: np.ndarray | None = None) -> np.ndarray:
        """`cue` is where something has been seen in part. It is best seen from about 0.7 m, and from another side."""
        gains = self._get_detection_chances(_VIEWPOINTS, discs) @ self._miss_chances
        if cue is not None:
            is_elsewhere = np.linalg.norm(_VIEWPOINTS - position, axis=1) > _MIN_DISPLACEMENT
            range_errors = np.linalg.norm(_VIEWPOINTS - cue, axis=1) - _CUE_RANGE
            gains += _CUE_GAIN * is_elsewhere * np.exp(-((range_errors / 0.15) ** 2))
        gaps = np.linalg.norm(_VIEWPOINTS[:, None] - discs[:, :2], axis=-1) - discs[:, 2]
        is_free = gaps.min(axis=1, initial=np.inf) > _CLEARANCE
        scores = is_free * gains / (_SCAN_COST + np.linalg.norm(_VIEWPOINTS - position, axis=1))
        return _VIEWPOINTS[scores.argmax()] if is_free.any() else position
