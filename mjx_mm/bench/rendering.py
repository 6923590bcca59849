"""Camera observations against a plain loop over `mujoco.Renderer`. A step is one image here."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from unittest import mock

import mujoco
import numpy as np

from mjx_mm.bench.timing import BenchmarkFunction, record_trajectory
from mjx_mm.env.state import State
from mjx_mm.env.task import Task
from mjx_mm.rendering.appearance import Appearance
from mjx_mm.rendering.config import CameraConfig
from mjx_mm.rendering.context import get_gl_context_class
from mjx_mm.rendering.episode_scene import EpisodeScene
from mjx_mm.tasks.pick_place.task import MobileTask
from mjx_mm.util.errors import InputError

_IMAGE_SIZE = (64, 64)
_MAX_MEAN_DIFFERENCE = 2.0  # of 255, between our images and those of the loop with the same settings

type _RenderFunction = Callable[[], dict[str, np.ndarray]]  # returns each camera's images of all envs


def make_plain_renderer(model: mujoco.MjModel, size: tuple[int, int], has_default_flags: bool) -> mujoco.Renderer:
    """Without `has_default_flags`, it draws no shadows or reflections, as ours does."""
    from mujoco.rendering.classic import gl_context

    width, height = size
    model.vis.global_.offwidth, model.vis.global_.offheight = size
    with mock.patch.object(gl_context, "GLContext", get_gl_context_class(), create=True):  # as with MUJOCO_GL set
        renderer = mujoco.Renderer(model, height, width)
    if not has_default_flags:
        renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
    return renderer


def _make_plain_loop(
    stack: ExitStack, task: Task, config: CameraConfig, state: State, has_default_flags: bool
) -> _RenderFunction:
    """It poses the scene with our code, so only the drawing differs."""
    scene = EpisodeScene(task.simulation_spec, {}, task.get_marker_geoms(), config.appearance)
    renderer = stack.enter_context(make_plain_renderer(scene.model, config.image_size, has_default_flags))

    def render_images() -> dict[str, np.ndarray]:
        images: dict[str, list[np.ndarray]] = {camera: [] for camera in config.cameras}
        for _ in scene.iterate_envs(state.sim, state.key, np.ones(len(state.key), bool)):
            for camera in config.cameras:
                renderer.update_scene(scene.data, camera)
                images[camera].append(renderer.render())
        return {camera: np.array(rows) for camera, rows in images.items()}

    return render_images


def _count_images(render_images: _RenderFunction) -> int:
    return sum(map(len, render_images().values()))


def _check_agreement(images: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> None:
    difference = np.mean([np.abs(images[camera].astype(int) - expected[camera]) for camera in expected])
    print(f"\nThe images differ from those of the same settings by {difference:.2f} of 255 on average")
    if difference > _MAX_MEAN_DIFFERENCE:
        raise RuntimeError(f"a mean difference above {_MAX_MEAN_DIFFERENCE} makes the comparison invalid")


def compare_renderers(robot: str, sizes: tuple[int, ...]) -> Iterator[tuple[str, dict[str, BenchmarkFunction]]]:
    task = MobileTask(robot)
    cameras = tuple(camera.name for camera in task.simulation_spec.cameras if camera.name)
    if not cameras:
        raise InputError(f"the render suite needs a robot with a named camera, and {robot} has none")
    trajectory = record_trajectory(task)
    for env_count in sizes or (16,):
        state = trajectory.resized(env_count).state
        for label, appearance in ("plain", None), ("randomised", Appearance()):
            config = CameraConfig(cameras, _IMAGE_SIZE, appearance=appearance)
            with ExitStack() as stack:
                observer = stack.enter_context(closing(task.make_camera_observer(config, {}, "cpu")))
                ours = partial(observer.render_images, state.sim, state.key)
                ours()  # It reports a missing OpenGL clearly.
                same_settings = _make_plain_loop(stack, task, config, state, has_default_flags=False)
                _check_agreement(ours(), same_settings())
                contenders: dict[str, _RenderFunction] = {
                    "camera observations": ours,
                    "mujoco.Renderer, same settings": same_settings,
                    "mujoco.Renderer, its defaults": _make_plain_loop(stack, task, config, state, True),
                }
                yield (
                    f"64x64 images, {label}, {env_count} envs",
                    {name: partial(_count_images, function) for name, function in contenders.items()},
                )
