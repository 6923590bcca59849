"""Add camera images to observations. Every env interface uses this."""

from collections.abc import Sequence
from typing import Any, Protocol

import jax
import mujoco
import numpy as np

from mjx_mm.engines.sim import Sim, Varied
from mjx_mm.kernel.arrays import Array
from mjx_mm.rendering.config import DEPTH, RGB, SEGMENTATION, CameraConfig
from mjx_mm.rendering.episode_scene import EpisodeScene
from mjx_mm.rendering.opengl_batch import OpenGlBatchRenderer
from mjx_mm.rendering.renderer import NO_GEOM, get_far_distance
from mjx_mm.util import trees


class _BatchRenderer(Protocol):
    def render_images(self, sim: Sim, keys: Array, mask: Array) -> dict[str, Array]: ...

    def close(self) -> None: ...


class CameraObserver:
    """Images are a pure function of the arguments of `render_images`, so deep copies of an env share one observer.

    Args:
        spec: The complete scene.
        varied: The model entries that the env randomises.
        marker_geoms: The ids of the geoms to hide.
        config: The images to render.
        engine: On "warp", MJX-Warp renders them, and otherwise OpenGL does.

    Attributes:
        layouts: The images, by their keys in the observation.
        segmentation_names: The name of each id in a segmentation.
    """

    def __init__(
        self, spec: mujoco.MjSpec, varied: Varied, marker_geoms: Sequence[int], config: CameraConfig, engine: str
    ) -> None:
        self._arguments = spec, varied, marker_geoms, config, engine
        self.config = config
        self.layouts = config.get_layouts()
        scene = EpisodeScene(spec, varied, marker_geoms, config.appearance)
        self.segmentation_names = scene.get_segmentation_names()
        self._bounds = {
            RGB: (0, 255),
            DEPTH: (0, get_far_distance(scene.model)),
            SEGMENTATION: (NO_GEOM, scene.model.ngeom - 1),
        }
        self._renderer: _BatchRenderer
        if engine == "warp":
            from mjx_mm.rendering.warp_batch import WarpBatchRenderer

            self._renderer = WarpBatchRenderer(scene, config)
        else:
            self._renderer = OpenGlBatchRenderer(scene, config)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __deepcopy__(self, memo: dict[int, Any]) -> "CameraObserver":
        return self

    def get_bounds(self, key: str) -> tuple[float, float]:
        """Return the lowest and the highest value of the image at `key`."""
        return self._bounds[self.layouts[key].kind]

    def render_images(self, sim: Sim, keys: Array, mask: Array | None = None) -> dict[str, Array]:
        """Return a batch's images by key. This also works inside `jax.jit` and `jax.vmap`.

        Args:
            sim: With the env axis first.
            keys: Each env's `State.key`, which determines its appearance.
            mask: The envs to render, by default all. The images of the others are undefined.
        """
        arguments = sim, keys, np.ones(len(keys), bool) if mask is None else mask
        return self._renderer.render_images(*(arguments if trees.is_traced(arguments) else jax.device_get(arguments)))

    def close(self) -> None:
        """Free the GL context. A later call of `render_images` creates another."""
        self._renderer.close()
