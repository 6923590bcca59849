"""The images of a batch of envs, from MuJoCo's OpenGL renderer."""

import threading

import jax
import numpy as np

from mjx_mm.engines.cpu import call_on_host
from mjx_mm.engines.sim import Sim
from mjx_mm.kernel.arrays import Array
from mjx_mm.rendering.config import DEPTH, RGB, SEGMENTATION, CameraConfig
from mjx_mm.rendering.episode_scene import EpisodeScene
from mjx_mm.rendering.renderer import Renderer


class OpenGlBatchRenderer:
    """Draws one env at a time, on the host. The GL context is created on first use, and again after `close`."""

    def __init__(self, scene: EpisodeScene, config: CameraConfig) -> None:
        self._scene = scene
        self._config = config
        self._layouts = config.get_layouts()
        self._renderer: Renderer | None = None
        self._lock = threading.Lock()  # JAX may run callbacks on several threads.

    def render_images(self, sim: Sim, keys: Array, mask: Array) -> dict[str, Array]:
        shapes = {
            key: jax.ShapeDtypeStruct((len(keys), *layout.shape), layout.dtype) for key, layout in self._layouts.items()
        }
        return call_on_host(self._render_on_host, shapes, sim, keys, mask)

    def _render_on_host(self, sim: Sim, keys: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
        images = {key: np.zeros((len(keys), *layout.shape), layout.dtype) for key, layout in self._layouts.items()}
        with self._lock:
            self._renderer = self._renderer or Renderer(self._scene.model, self._config.image_size)
            for index in self._scene.iterate_envs(sim, keys, mask):
                by_camera = {camera: self._render_camera(self._renderer, camera) for camera in self._config.cameras}
                for key, layout in self._layouts.items():
                    images[key][index] = by_camera[layout.camera][layout.kind]
        return images

    def _render_camera(self, renderer: Renderer, camera: str) -> dict[str, np.ndarray]:
        """Return the camera's images by kind."""
        view = renderer.get_view(camera)
        images = {RGB: renderer.render_rgb(self._scene.data, view, self._scene.has_shadows)}
        if self._config.depth or self._config.segmentation:
            images[DEPTH], images[SEGMENTATION] = renderer.render_depth_and_segmentation(self._scene.data, view)
        return images

    def close(self) -> None:
        with self._lock:
            if self._renderer:
                self._renderer.close()
            self._renderer = None
