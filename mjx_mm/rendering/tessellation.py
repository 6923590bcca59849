"""Fewer triangles for nearly the same image. Software OpenGL spends most of a small image's time on vertices."""

from collections.abc import Iterator
from contextlib import contextmanager

import mujoco
import numpy as np

from mjx_mm.mjcf.parts import Geom

# The largest shorter side of an image in pixels, and its `numslices`, `numstacks` and `numquads`.
_DETAIL_LEVELS = ((96, 16, 8, 1), (256, 20, 10, 2))
_PLANE_EXTENT = 1.1  # times the far clipping distance


def _has_only_directional_lights(model: mujoco.MjModel) -> bool:
    """Lighting is computed at vertices, so any other light needs flat faces to be subdivided."""
    return bool((model.light_type == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)[model.light_active > 0].all())


def limit_detail(model: mujoco.MjModel, size: tuple[int, int]) -> None:
    """Lower the subdivision of the primitive shapes in `model.vis.quality` to suit an image of `size`."""
    quality = model.vis.quality
    for max_side, slice_count, stack_count, quad_count in _DETAIL_LEVELS:
        if min(size) <= max_side:
            quality.numslices = min(quality.numslices, slice_count)
            quality.numstacks = min(quality.numstacks, stack_count)
            if _has_only_directional_lights(model):
                quality.numquads = min(quality.numquads, quad_count)


class CoarsePlanes:
    """Draws each evenly lit infinite plane as a few quads, where MuJoCo draws 40,000.

    The GL context gets the vertices of a finite plane that reaches beyond the far clipping distance. The scene's geom
    stays infinite, so MuJoCo still centers it below the camera and adds the haze.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._half_sizes: dict[int, np.ndarray] = {}  # by geom id
        if not _has_only_directional_lights(model):
            return
        min_half_size = _PLANE_EXTENT * model.vis.map.zfar * model.stat.extent
        is_infinite = (model.geom_type == Geom.mjGEOM_PLANE) & (model.geom_size[:, :2] == 0).all(axis=1)
        for geom_id in np.flatnonzero(is_infinite & (model.geom_matid >= 0)).tolist():
            material = model.material(model.geom_matid[geom_id])
            if material.specular[0] == 0 and (material.texrepeat > 0).all():
                period = 2 / material.texrepeat  # A whole number of periods keeps the texture's phase.
                self._half_sizes[geom_id] = period * np.ceil(min_half_size / period + 1)

    @contextmanager
    def use_finite_sizes(self) -> Iterator[None]:
        """Create the GL context inside this."""
        original_sizes = self._model.geom_size.copy()
        for geom_id, half_size in self._half_sizes.items():
            self._model.geom_size[geom_id] = [*half_size, half_size.min() / 4.5]
        try:
            yield
        finally:
            self._model.geom_size[:] = original_sizes

    def scale_textures(self, scene: mujoco.MjvScene) -> None:
        """A finite plane's texture coordinates span its size, and those of an infinite plane span 2 m."""
        remaining = dict(self._half_sizes)
        for geom in scene.geoms[: scene.ngeom] if remaining else ():
            if geom.objtype == mujoco.mjtObj.mjOBJ_GEOM and geom.objid in remaining:
                geom.texrepeat *= remaining.pop(geom.objid)
                if not remaining:
                    return
