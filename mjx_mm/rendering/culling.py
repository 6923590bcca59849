"""What a camera cannot see, and so need not be drawn."""

import mujoco
import numpy as np

from mjx_mm.mjcf.parts import Geom

_SKYBOX_DISTANCE = 0.7  # times the far clipping distance, as MuJoCo draws it


class Frustum:
    """The volume that a perspective camera sees.

    Args:
        camera: As MuJoCo passes it to OpenGL.
        aspect_ratio: The image's width over its height.
    """

    def __init__(self, camera: mujoco.MjvGLCamera, aspect_ratio: float) -> None:
        half_width = camera.frustum_width or aspect_ratio * (camera.frustum_top - camera.frustum_bottom) / 2
        left = camera.frustum_center - half_width
        right = camera.frustum_center + half_width
        bottom, top, near = camera.frustum_bottom, camera.frustum_top, camera.frustum_near
        axes = np.array([camera.forward, camera.up, camera.forward], float)  # the rows become right, up and forward
        mujoco.mju_cross(axes[0], axes[2], axes[1])
        normals = np.array([[-near, 0, left], [near, 0, -right], [0, -near, bottom], [0, near, -top]]) @ axes
        corners = np.array([[left, bottom, near], [left, top, near], [right, bottom, near], [right, top, near]])
        self._origin = np.array(camera.pos, float)
        self._outward_normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        self._corner_rays = corners @ axes  # from the origin to the near clipping plane
        self._sky_distance = _SKYBOX_DISTANCE * camera.frustum_far

    def find_outside_geoms(self, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
        """Return the mask of the geoms whose bounding spheres are outside."""
        distances = (self._outward_normals @ (data.geom_xpos - self._origin).T).max(axis=0)
        return distances > _get_bounding_radii(model)

    def is_filled_by_plane(self, model: mujoco.MjModel, data: mujoco.MjData, geom_id: int) -> bool:
        """Whether every ray hits the front of this plane geom, in front of the skybox."""
        rotation = data.geom_xmat[geom_id].reshape(3, 3)
        origin = (self._origin - data.geom_xpos[geom_id]) @ rotation
        rays = self._corner_rays @ rotation
        if rays[:, 2].max() >= 0 or origin[2] + rays[:, 2].min() <= 0:
            return False
        offsets = rays * (origin[2] / -rays[:, 2:])
        half_size = model.geom_size[geom_id, :2]
        is_within = (np.abs(origin + offsets)[:, :2] < half_size) | (half_size == 0)
        return bool(is_within.all() and np.linalg.norm(offsets, axis=1).max() < self._sky_distance)


def _get_bounding_radii(model: mujoco.MjModel) -> np.ndarray:
    """A primitive's radius is computed from its size, since `geom_rbound` does not follow edits of `geom_size`."""
    sizes, types = model.geom_size, model.geom_type
    radii = np.where(types == int(Geom.mjGEOM_CAPSULE), sizes[:, 0] + sizes[:, 1], np.linalg.norm(sizes, axis=1))
    return np.where(types == int(Geom.mjGEOM_PLANE), np.inf, np.maximum(radii, model.geom_rbound))
