"""One segmented image with its geometry, and the solids that are measured in it."""

import math
from typing import NamedTuple

import numpy as np

from mjx_mm.kernel import frames
from mjx_mm.perception.cameras import FRONT, WRIST, CameraModel
from mjx_mm.perception.detector import Detector
from mjx_mm.perception.detector_format import PixelClass
from mjx_mm.perception.gripper_model import get_finger_points
from mjx_mm.perception.regions import Outline, Region, find_regions, trace_outline
from mjx_mm.perception.solids import Fit, Solid, find_tangents, fit_solid
from mjx_mm.perception.state_filter import CameraState

_PIXEL_COUNT = 17_500  # to which an image is scaled
_FRONT_TOP_ELEVATION = math.radians(7.5)  # Only the part of the front image below this is searched.
_MIN_AREAS = {PixelClass.OBJECT: 6, PixelClass.BIN: 30, PixelClass.OBSTACLE: 40}  # pixels
_BIN_LOGIT_OFFSET = 0.7  # A missed bin ends the job, and a false one seldom has the right outline.
_OCCUPIED_LOGIT = 0.7  # above which a pixel shows something that can hide a solid
_MAX_REGION_COUNT = 4  # of each class in one image
_ANGLE_STDS = {FRONT: 0.005, WRIST: 0.012}  # radians of noise in a camera's direction: rollers, backlash and timing
_SIZE_STD = 0.6  # pixels by which a whole outline may be too wide or too narrow
_MAX_MISFIT = 12.0  # the squared residual of a tangent over its variance, above which a region has another shape
_FINGER_RADII = {FRONT: 0.022, WRIST: 0.007}  # metres, with the error of their position relative to each camera
_MIN_OBSTACLE_DISTANCE = 0.2  # metres from a camera to a new obstacle's centre
_MIN_FOOT_SLOPE = 0.04  # of the ray down to an obstacle's foot
_MIN_TANGENT_COUNT = 8  # of a complete measurement, like the next
_MAX_RELATIVE_STD = 0.28  # of its position, over its distance
_RANGE_STD = 0.03  # as a fraction of the range, for shapes that differ from the modelled ones


class Measurement(NamedTuple):
    fit: Fit
    centre: np.ndarray  # that of the best shape
    covariance: np.ndarray  # of the fitted centre, with the errors that all tangents share
    is_complete: bool = False  # whether it fixes the position by itself
    scale: float = 1.0  # a first estimate of the solid's size over its nominal one
    scale_std: float | None = None  # as a fraction of `scale`, if the fit cannot improve on it


def _get_slopes(rays: np.ndarray) -> np.ndarray:
    """Return by how much each ray descends for each metre across the floor."""
    return -rays[:, 2] / np.linalg.norm(rays[:, :2], axis=1)


class View:
    """Segments an image. Pixel coordinates are those of the scaled image.

    Args:
        name: The camera's.
        received_at: When the image arrived.
        model: Its nominal model.
        camera: Its estimated state.
        image: What it took.
        detector: The network.
        colors: A row for the objects and one for the bin, from 0 to 255.
        opening: The gripper's, from 0 to 1.
    """

    def __init__(
        self,
        name: str,
        received_at: float,
        model: CameraModel,
        camera: CameraState,
        image: np.ndarray,
        detector: Detector,
        colors: np.ndarray,
        opening: float | np.ndarray,
    ) -> None:
        self.name = name
        self.received_at = received_at
        self.camera = camera
        height, width, _ = image.shape
        focal_length = model.get_focal_length((width, height)) * camera.focal_scale
        top = 0
        if name == FRONT:
            elevation = math.asin(-camera.rotation[2, 2])
            top = int(np.clip(height / 2 + focal_length * math.tan(elevation - _FRONT_TOP_ELEVATION), 0, 0.7 * height))
        self.logits = detector.segment_image(image[top:], colors, _PIXEL_COUNT)
        self.logits[PixelClass.BIN] += _BIN_LOGIT_OFFSET * (name == FRONT)
        self.is_occupied = (self.logits.max(axis=0) > _OCCUPIED_LOGIT) | (self.logits[PixelClass.ROBOT] > 0)
        self.size = np.array(self.is_occupied.shape[::-1])
        scale = np.append(self.size / [width, height - top], 1.0)
        intrinsics = np.array([[focal_length, 0, -width / 2], [0, -focal_length, top - height / 2], [0, 0, -1]])
        self.projection = scale[:, None] * intrinsics @ camera.rotation.T
        self._inverse_projection = np.linalg.inv(self.projection)
        self.focal_length = focal_length * math.sqrt(scale[0] * scale[1])
        finger_points = camera.gripper_position + get_finger_points(float(opening)) @ camera.gripper_rotation.T
        self._to_fingers = finger_points - camera.position
        self.regions = {
            pixel_class: find_regions(self.logits[pixel_class] > 0, min_area)[:_MAX_REGION_COUNT]
            for pixel_class, min_area in _MIN_AREAS.items()
            if name == FRONT or pixel_class != PixelClass.OBSTACLE  # From above, shadows look like obstacles.
        }

    def project_point(self, point: np.ndarray, margin: float = 0.0) -> tuple[int, int] | None:
        """Return the row and the column of a world point, if a sphere of radius `margin` around it is in view."""
        x, y, depth = self.projection @ (point - self.camera.position)
        if depth <= 0:
            return None
        pixel, pixel_margin = np.array([x, y]) / depth, self.focal_length * margin / depth
        is_inside = (pixel >= pixel_margin).all() and (pixel < self.size - pixel_margin).all()
        return (int(pixel[1]), int(pixel[0])) if is_inside else None

    def get_share(self, mask: np.ndarray, point: np.ndarray, radius: float) -> float:
        """Return the share of a mask that is set within `radius` metres of a world point, or NaN if out of view."""
        if (pixel := self.project_point(point)) is None:
            return math.nan
        reach = max(1, int(radius * self.focal_length / np.linalg.norm(point - self.camera.position)))
        return float(mask[*(slice(max(index - reach, 0), index + reach + 1) for index in pixel)].mean())

    def get_rays(self, pixels: np.ndarray) -> np.ndarray:
        """Return the world direction, at a depth of 1, of each (x, y)."""
        return pixels @ self._inverse_projection[:, :2].T + self._inverse_projection[:, 2]

    def get_floor_point(self, region: Region) -> np.ndarray | None:
        """Return the world xy at which a region's lowest pixel meets the floor, or None if that is far away."""
        rays = self.get_rays(np.column_stack([region.columns, region.rows]) + 0.5)
        slope = _get_slopes(rays).max()
        if slope < _MIN_FOOT_SLOPE:
            return None
        return self.camera.position[:2] + frames.unit(rays[:, :2].mean(axis=0)) * self.camera.position[2] / slope

    def _is_at_finger(self, ray: np.ndarray) -> bool:
        along = np.maximum(self._to_fingers @ ray, 0) / np.linalg.norm(ray)
        return bool(((self._to_fingers**2).sum(axis=1) - along**2).min() < _FINGER_RADII[self.name] ** 2)

    def measure_region(self, pixel_class: PixelClass, region: Region, solid: Solid) -> Measurement | None:
        """Return None if the region cannot be that solid, or if too little of it is visible."""
        outline = trace_outline(region, self.logits[pixel_class])
        if pixel_class == PixelClass.OBSTACLE:
            return self._measure_obstacle(region, outline, solid)
        is_at_finger = pixel_class == PixelClass.OBJECT and self._is_at_finger(self.get_rays(region.centre))
        if (is_at_finger and self.name == WRIST) or (measurement := self._fit_region(region, outline, solid)) is None:
            return None
        is_precise = np.trace(measurement.covariance) < _MAX_RELATIVE_STD**2 * (measurement.centre**2).sum()
        is_complete = is_precise and measurement.fit.tangent_count >= _MIN_TANGENT_COUNT and not is_at_finger
        if pixel_class == PixelClass.BIN and self.name == FRONT and not is_complete:
            return None  # A near bin shows only its rim, which is level with the camera and so gives no range.
        return measurement._replace(is_complete=bool(is_complete))

    def _measure_obstacle(self, region: Region, outline: Outline, solid: Solid) -> Measurement | None:
        """Its sides give its bearing, and its distance for a nominal radius. Its lowest point gives the radius."""
        rays = self.get_rays(outline.points)
        slopes = _get_slopes(rays)
        foot = slopes.argmax()
        if slopes[foot] < _MIN_FOOT_SLOPE or self._is_at_finger(rays[foot]):
            return None
        if (measurement := self._fit_region(region, outline, solid)) is None:
            return None
        distance = np.linalg.norm(measurement.centre[:2])
        scale = self.camera.position[2] / slopes[foot] / max(distance - solid.half_size[0], 0.01)
        is_precise = np.trace(measurement.covariance[:2, :2]) < (_MAX_RELATIVE_STD * distance) ** 2
        is_complete = bool(is_precise and scale * distance > _MIN_OBSTACLE_DISTANCE)
        if outline.is_on_border[foot]:  # It is nearer than the nearest floor in view.
            return measurement._replace(is_complete=is_complete, scale=min(0.9 * scale, 1.1), scale_std=0.25)
        return measurement._replace(is_complete=is_complete, scale=scale)

    def _fit_region(self, region: Region, outline: Outline, solid: Solid) -> Measurement | None:
        tangents = find_tangents(outline.points, outline.is_on_border | self.is_occupied[outline.outer_pixels])
        half_width, _, half_height = solid.half_size
        depth = self.focal_length * 2.2 * math.sqrt(half_width * (half_height or 3 * half_width) / region.area)
        ray = self.get_rays(region.centre)
        if self.name == WRIST and ray[2] < -0.3:  # A covered region is small, but the floor limits its depth.
            depth = min(depth, max(self.camera.position[2] - half_height, 0.02) / -ray[2])
        if (fit := fit_solid(solid, tangents, self.projection, depth * ray)) is None:
            return None
        centre = fit.centres[fit.costs.argmin()]
        misfit = max(1.0, 2 * fit.costs.min() / max(fit.tangent_count - 3, 1))
        if misfit > _MAX_MISFIT or centre @ ray <= 0:
            return None
        distance = np.linalg.norm(centre)
        range_std = math.hypot(_RANGE_STD, _SIZE_STD * distance / (2 * half_width * self.focal_length))
        covariance = misfit * (2 * fit.covariance + range_std**2 * np.outer(centre, centre))
        return Measurement(fit, centre, covariance + (_ANGLE_STDS[self.name] * distance) ** 2 * np.eye(3))
