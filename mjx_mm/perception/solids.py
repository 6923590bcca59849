"""Locate a convex solid of known size from its outline in one image.

Each line that touches the outline spans, with the camera, a plane that touches the solid. With that plane's outward
normal `n`, the solid's centre `c` relative to the camera obeys `n·c = -support(n)`. That is linear in `c`, and it
needs only the part of the outline that is visible.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_OUTLINE_STD = 0.7  # pixels
_HIDDEN_MARGIN = 0.3  # pixels by which a tangent must clear the outline's hidden parts
_MIN_EDGE_LENGTH = 12.0  # pixels, like the next
_EDGE_TOLERANCE = 1.5
_MIN_TANGENT_COUNT = 2
_PRIOR_STD = 0.5  # of the initial estimate, as a fraction of its distance
_MAX_FOOT_NORMAL_Z = -0.04  # A plane whose normal points down at least this much touches a post at its foot.
_MAX_SIDE_NORMAL_Z = 0.08  # of a plane along a post's upright side


@dataclass(frozen=True, eq=False)
class Solid:
    """The shapes that one class may have: upright boxes at several yaws, then round shapes.

    Attributes:
        half_size: Half its x, y and z lengths, in metres. The half height of a post is 0: only its foot is used.
        yaws: Those of the boxes, in the world frame.
        has_cylinder: Whether an upright cylinder follows the boxes.
        has_ball: Whether a ball comes last.
    """

    half_size: np.ndarray
    yaws: np.ndarray
    has_cylinder: bool = False
    has_ball: bool = False

    def get_supports(self, normals: np.ndarray) -> np.ndarray:
        """(shapes, normals): how far each shape extends from its centre along each unit normal."""
        x, y, z = normals.T
        cosines, sines = np.cos(self.yaws)[:, None], np.sin(self.yaws)[:, None]
        half_x, half_y, half_z = self.half_size
        rows = [half_x * abs(cosines * x + sines * y) + half_y * abs(cosines * y - sines * x) + half_z * abs(z)]
        if self.has_cylinder:
            rows.append(half_x * np.hypot(x, y) + 1.05 * half_z * abs(z))
        if self.has_ball:
            rows.append(np.full(len(normals), half_x))
        return np.vstack(rows)


class Tangents(NamedTuple):
    """Lines in the image: `directions · point = offsets`, with unit directions that point outwards."""

    directions: np.ndarray
    offsets: np.ndarray
    edge_lengths: np.ndarray  # pixels, for a line along an edge; infinite for one that touches a corner or a curve


class Fit(NamedTuple):
    centres: np.ndarray  # (shapes, 3), relative to the camera, along the world's axes
    covariance: np.ndarray
    costs: np.ndarray  # (shapes,): the squared, whitened residuals
    tangent_count: int


def find_tangents(points: np.ndarray, is_hidden: np.ndarray) -> Tangents:
    """`is_hidden` marks the outline's points that border on something which may cover the solid."""
    extents = points @ _DIRECTIONS.T
    extreme_indices = extents.argmax(axis=0)
    offsets = extents.max(axis=0)
    is_visible = offsets > extents[is_hidden].max(axis=0, initial=-np.inf) + _HIDDEN_MARGIN

    # The ends of a straight edge may both be hidden.
    starts, ends = points[extreme_indices], points[np.roll(extreme_indices, -1)]
    lengths = np.linalg.norm(ends - starts, axis=1)
    starts, ends, lengths = (values[lengths > _MIN_EDGE_LENGTH] for values in (starts, ends, lengths))
    distances = np.linalg.norm((starts + ends)[:, None] / 2 - points, axis=-1)
    is_edge = (distances.min(axis=1) < _EDGE_TOLERANCE) & ~is_hidden[distances.argmin(axis=1)]
    normals = ((ends - starts)[:, ::-1] * [1, -1] / lengths[:, None])[is_edge]
    return Tangents(
        directions=np.vstack([_DIRECTIONS[is_visible], normals]),
        offsets=np.concatenate([offsets[is_visible], (normals * starts[is_edge]).sum(axis=1)]),
        edge_lengths=np.concatenate([np.full(is_visible.sum(), np.inf), lengths[is_edge]]),
    )


def fit_solid(solid: Solid, tangents: Tangents, projection: np.ndarray, initial_centre: np.ndarray) -> Fit | None:
    """Return each shape's best centre, or None if too little of the outline is visible.

    Args:
        solid: What is seen.
        tangents: Of its outline.
        projection: From a direction along the world's axes to homogeneous pixels, with the depth as the third.
        initial_centre: A rough estimate, which decides only what the outline leaves open.
    """
    normals = np.column_stack([tangents.directions, -tangents.offsets]) @ projection
    pixels_per_radian = np.linalg.norm(normals, axis=1)
    normals /= pixels_per_radian[:, None]
    max_normal_z = np.where(np.isfinite(tangents.edge_lengths), _MAX_SIDE_NORMAL_Z, _MAX_FOOT_NORMAL_Z)
    is_used = (normals[:, 2] < max_normal_z) | (solid.half_size[2] > 0)
    if is_used.sum() < _MIN_TANGENT_COUNT:
        return None
    normals = normals[is_used]
    distance = np.linalg.norm(initial_centre)
    metres_per_pixel = distance / pixels_per_radian[is_used]
    leverage = np.maximum(1, 2 * solid.half_size[0] / (metres_per_pixel * tangents.edge_lengths[is_used]))
    stds = np.hypot(_OUTLINE_STD * metres_per_pixel * leverage, 0.03 * solid.half_size[0])

    design = normals / stds[:, None]
    targets = -(solid.get_supports(normals) + normals @ initial_centre) / stds
    covariance = np.linalg.inv(design.T @ design + np.eye(3) / (_PRIOR_STD * distance) ** 2)
    corrections = targets @ design @ covariance
    costs = ((corrections @ design.T - targets) ** 2).sum(axis=1)
    return Fit(initial_centre + corrections, covariance, costs, len(normals))
