"""Draw a model and its data with MuJoCo's OpenGL renderer."""

import mujoco
import numpy as np

from mjx_mm.mjcf.parts import Geom
from mjx_mm.rendering.context import OffscreenContext
from mjx_mm.rendering.culling import Frustum
from mjx_mm.rendering.tessellation import CoarsePlanes, limit_detail
from mjx_mm.util.errors import unknown

_Flag = mujoco.mjtRndFlag
NO_GEOM = -1  # in a segmentation
HIDDEN_GROUP = 5  # Geoms and sites are drawn in groups 0 to 2.


def get_far_distance(model: mujoco.MjModel) -> float:
    """Return the distance of the far clipping plane in metres, which is the depth of a pixel that shows no geom."""
    return float(np.float32(model.vis.map.zfar * model.stat.extent))


class Renderer:
    """Images have shape (height, width, ...), with the top row first.

    Args:
        model: Its `vis` settings are changed. Later edits of its arrays show in the images.
        size: The width and the height in pixels.
        sample_count: For multisample antialiasing, or 0 for none.
    """

    def __init__(self, model: mujoco.MjModel, size: tuple[int, int], sample_count: int = 4) -> None:
        self._model = model
        self._size = size
        model.vis.global_.offwidth, model.vis.global_.offheight = size
        model.vis.quality.shadowsize = 1024
        model.vis.quality.offsamples = sample_count
        limit_detail(model, size)
        self._coarse_planes = CoarsePlanes(model)
        with self._coarse_planes.use_finite_sizes():
            self._context = OffscreenContext(model)
        self._plane_ids = np.flatnonzero(model.geom_type == Geom.mjGEOM_PLANE).tolist()
        self._scene = mujoco.MjvScene(model, model.ngeom + 1000)
        self._scene.flags[_Flag.mjRND_REFLECTION] = False
        self._options = mujoco.MjvOption()
        self.camera_names = [model.camera(index).name for index in range(model.ncam)]

    def get_view(self, camera_name: str) -> mujoco.MjvCamera:
        """Return the view from one of the model's cameras."""
        if camera_name not in self.camera_names:
            raise unknown("camera", camera_name, self.camera_names)
        view = mujoco.MjvCamera()
        view.type = mujoco.mjtCamera.mjCAMERA_FIXED
        view.fixedcamid = self.camera_names.index(camera_name)
        return view

    def render_rgb(self, data: mujoco.MjData, view: mujoco.MjvCamera, has_shadows: bool = False) -> np.ndarray:
        """Return uint8 RGB."""
        self._update_scene(data, view, has_shadows, is_segmentation=False)
        colors = np.empty((*self._size[::-1], 3), np.uint8)
        self._draw_scene(colors, None)
        return colors[::-1].copy()

    def render_segmentation(self, data: mujoco.MjData, view: mujoco.MjvCamera) -> np.ndarray:
        """Return each pixel's geom id, or `NO_GEOM`."""
        return self.render_depth_and_segmentation(data, view)[1]

    def render_depth(self, data: mujoco.MjData, view: mujoco.MjvCamera) -> np.ndarray:
        """Return each pixel's distance along the optical axis in metres, or `get_far_distance`."""
        return self.render_depth_and_segmentation(data, view)[0]

    def render_depth_and_segmentation(
        self, data: mujoco.MjData, view: mujoco.MjvCamera
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return both from one pass, which samples the center of each pixel."""
        self._update_scene(data, view, has_shadows=False, is_segmentation=True)
        colors = np.empty((*self._size[::-1], 3), np.uint8)
        depth_buffer = np.empty(self._size[::-1], np.float32)
        self._draw_scene(colors, depth_buffer)
        return self._convert_depth(depth_buffer[::-1]), self._convert_id_colors(colors[::-1])

    def _convert_depth(self, depth_buffer: np.ndarray) -> np.ndarray:
        """The buffer runs from 0 at the far clipping plane to 1 at the near one."""
        camera = self._scene.camera[0]
        near, far = camera.frustum_near, get_far_distance(self._model)
        if camera.orthographic:
            return far - depth_buffer * (far - near)
        return far / (1 + depth_buffer * (far / near - 1))

    def _convert_id_colors(self, colors: np.ndarray) -> np.ndarray:
        geom_ids = np.full(self._scene.ngeom + 1, NO_GEOM, np.int32)
        for geom in self._scene.geoms[: self._scene.ngeom]:
            if geom.objtype == mujoco.mjtObj.mjOBJ_GEOM:
                geom_ids[geom.segid + 1] = geom.objid
        return geom_ids.take(colors @ np.array([1, 1 << 8, 1 << 16]), mode="clip")

    def _update_scene(
        self, data: mujoco.MjData, view: mujoco.MjvCamera, has_shadows: bool, is_segmentation: bool
    ) -> None:
        model, scene = self._model, self._scene
        frustum = self._get_frustum(data, view)
        is_sky_hidden = frustum is not None and self._is_sky_hidden(data, frustum)
        groups = model.geom_group.copy()
        try:
            if frustum and not has_shadows:  # A geom outside the frustum may cast a shadow into it.
                model.geom_group[frustum.find_outside_geoms(model, data)] = HIDDEN_GROUP
            mujoco.mjv_updateScene(model, data, self._options, None, view, mujoco.mjtCatBit.mjCAT_ALL, scene)
        finally:
            model.geom_group[:] = groups
        self._coarse_planes.scale_textures(scene)
        scene.flags[_Flag.mjRND_SKYBOX] = not is_sky_hidden
        scene.flags[_Flag.mjRND_SHADOW] = has_shadows
        scene.flags[_Flag.mjRND_SEGMENT] = scene.flags[_Flag.mjRND_IDCOLOR] = is_segmentation

    def _get_frustum(self, data: mujoco.MjData, view: mujoco.MjvCamera) -> Frustum | None:
        """Return None unless the view is a pinhole camera's."""
        mujoco.mjv_updateCamera(self._model, data, view, self._scene)
        camera = mujoco.mjv_averageCamera(*self._scene.camera)
        if camera.orthographic or camera.projection != mujoco.mjtProjection.mjPROJ_PERSPECTIVE:
            return None
        width, height = self._size
        return None if camera.distortion.any() else Frustum(camera, width / height)

    def _is_sky_hidden(self, data: mujoco.MjData, frustum: Frustum) -> bool:
        model = self._model
        for geom_id in self._plane_ids:
            material_id = model.geom_matid[geom_id]
            is_opaque = model.geom_rgba[geom_id, 3] == 1 and (material_id < 0 or model.mat_rgba[material_id, 3] == 1)
            if is_opaque and model.geom_group[geom_id] < 3 and frustum.is_filled_by_plane(model, data, geom_id):
                return True
        return False

    def _draw_scene(self, colors: np.ndarray, depth_buffer: np.ndarray | None) -> None:
        """Fill the arrays, with the bottom row first."""
        viewport = mujoco.MjrRect(0, 0, *self._size)
        with self._context.as_current() as context:
            mujoco.mjr_render(viewport, self._scene, context)
            mujoco.mjr_readPixels(colors, depth_buffer, viewport, context)

    def close(self) -> None:
        self._context.close()
