"""Render a scene's state for a person to watch."""

from collections.abc import Sequence

import mujoco
import numpy as np

from mjx_mm.engines.sim import Sim, Varied
from mjx_mm.kernel import frames
from mjx_mm.rendering.renderer import Renderer
from mjx_mm.rendering.visual_state import VisualState

_MAX_TRACKED_DISTANCE = 20.0  # Metres from the robot. A task may keep unused entities beyond that.


class Camera:
    """Renders one scene, from its own cameras or from a view that follows some of its bodies.

    Args:
        spec: The complete scene.
        size: The width and the height in pixels.
        varied: The model entries that the env randomises. `frame` takes their values from `Sim.params`.
        tracked_bodies: The bodies to keep in view. The view faces the way to the last one.
    """

    def __init__(
        self, spec: mujoco.MjSpec, size: tuple[int, int], varied: Varied | None, tracked_bodies: Sequence[str]
    ) -> None:
        self._tracked_bodies = tracked_bodies
        self._state = VisualState(spec, varied)
        self._renderer = Renderer(self._state.model, size)
        self.names = self._renderer.camera_names

    def _get_tracking_view(self) -> mujoco.MjvCamera:
        view, data = mujoco.MjvCamera(), self._state.data
        view.azimuth, view.elevation, view.distance, view.lookat = 135, -30, 0.8, [0.15, 0, 0.12]
        if self._tracked_bodies:
            size = float(data.xpos[:, 2].max())
            points = np.array([data.body(name).xpos for name in self._tracked_bodies])
            points = points[np.linalg.norm(points - points[0], axis=1) < _MAX_TRACKED_DISTANCE]
            view.azimuth = 135 + np.degrees(frames.bearing(points[-1]))  # the robot ends up facing us
            view.lookat = [*(points[:, :2].mean(axis=0)), 0.35 * size]
            view.distance = 0.15 + 1.7 * size + 1.25 * np.linalg.norm(points - points.mean(axis=0), axis=1).max()
        return view

    def frame(self, sim: Sim, name: str | None = None) -> np.ndarray:
        """RGB, as (height, width, 3). `sim` is one env's, and `name` one of the model's own cameras."""
        self._state.set_state(sim)
        view = self._get_tracking_view() if name is None else self._renderer.get_view(name)
        return self._renderer.render_rgb(self._state.data, view)

    def close(self) -> None:
        self._renderer.close()
