"""Measure what lies in the bin, in an image from above it."""

from typing import NamedTuple

import numpy as np

from mjx_mm.perception.detector_format import PixelClass
from mjx_mm.perception.regions import Region, find_regions, trace_outline
from mjx_mm.perception.state_filter import get_yaw_matrix
from mjx_mm.perception.views import View

_MIN_LOGIT = -1.2  # The bin's walls shade an object, and tint it.
_MIN_PIXEL_COUNT = 20
_MAX_REGION_COUNT = 6
_MIN_ENCLOSED_SHARE = 0.5  # of an object's visible outline that borders on the bin
_HELD_MARGIN = 6  # pixels from the centre of a held object
_MAX_SINGLE_AREA = 1.65  # in units of `BinContents.area`, above which a region is two objects that touch
_COUNT_AREAS = (0.4, 2.2, 3.8)  # above which a region counts as one, two and three objects
_MAX_AREA = 5.0  # above that of three objects


class BinContents(NamedTuple):
    area: float  # of the objects' silhouettes, in squares of the object's size: 0.8 for a ball, up to 1.7 for a cube
    object_count: int  # a lower bound
    positions: np.ndarray  # rows of their xy from the bin's centre, along the world's axes


def _get_principal_axis(view: View, region: Region) -> np.ndarray:
    """Return one standard deviation of the region's rays, along the direction in which they spread most."""
    variances, axes = np.linalg.eigh(np.cov(view.get_rays(np.column_stack([region.columns, region.rows])).T))
    return np.sqrt(variances[-1]) * axes[:, -1]


def measure_contents(
    view: View, bin_pose: np.ndarray, bin_size: np.ndarray, object_size: float, held_position: np.ndarray | None
) -> BinContents:
    """`bin_pose` is its x, y and yaw in the world frame. An object at `held_position` is not counted."""
    held_pixel = None if held_position is None else view.project_point(held_position)
    area = 0.0
    positions = []
    count = 0
    logits = view.logits[PixelClass.OBJECT] - _MIN_LOGIT
    for region in find_regions(logits > 0, _MIN_PIXEL_COUNT)[:_MAX_REGION_COUNT]:
        ray = view.get_rays(region.centre)
        depth = (view.camera.position[2] - 0.6 * object_size) / max(-ray[2], 1e-3)
        offset = (view.camera.position + depth * ray - bin_pose)[:2]
        is_over_bin = (abs(offset @ get_yaw_matrix(bin_pose[2])[:2, :2]) < bin_size[:2] / 2).all()
        outline = trace_outline(region, logits)
        outer_logits = view.logits[:, *outline.outer_pixels]
        is_visible = ~outline.is_on_border & (outer_logits[PixelClass.ROBOT] < 0)
        is_enclosed = (outer_logits[PixelClass.BIN, is_visible] > -1).sum() > _MIN_ENCLOSED_SHARE * is_visible.sum()
        region_area = region.area * (depth / view.focal_length / object_size) ** 2 / np.linalg.norm(ray)
        is_held = (
            held_pixel is not None and np.linalg.norm(np.transpose(region) - held_pixel, axis=1).min() < _HELD_MARGIN
        )
        if is_enclosed and not is_held and region_area < _MAX_AREA and is_over_bin:
            area += region_area
            count += int(np.searchsorted(_COUNT_AREAS, region_area))
            if region_area < _MAX_SINGLE_AREA:
                positions.append(offset)
            else:
                half_span = depth * _get_principal_axis(view, region)[:2]
                positions += [offset - half_span, offset + half_span]
    return BinContents(area, count, np.reshape(positions, (-1, 2)))
