"""A task as a Gymnasium env."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import gymnasium
import jax
import numpy as np

from mjx_mm.engines.sim import Sim
from mjx_mm.env.episode import Episodes
from mjx_mm.env.single import SingleEnv
from mjx_mm.env.task import Task
from mjx_mm.kernel.rules import SafetyStop
from mjx_mm.policies.inputs import Observation
from mjx_mm.rendering.appearance import Appearance
from mjx_mm.rendering.camera import Camera
from mjx_mm.rendering.config import STATE_KEY, ImageSize, parse_camera_options
from mjx_mm.rendering.observer import CameraObserver
from mjx_mm.scene.randomisation import NOMINAL, Randomisation
from mjx_mm.tasks import load_task
from mjx_mm.util.errors import InputError, unknown

RENDER_MODES = ["rgb_array"]
_STOPS = np.array([stop.name.lower() if stop else None for stop in SafetyStop], object)


def spaces(episodes: Episodes, observer: CameraObserver | None = None) -> tuple[gymnasium.Space, gymnasium.spaces.Box]:
    """Return the observation space and the action space of one env."""
    bound = episodes.task.observation_bound
    boxes = jax.tree.map(lambda leaf: gymnasium.spaces.Box(-bound, bound, leaf.shape, np.float32), episodes.layout.obs)
    action_space = gymnasium.spaces.Box(-1, 1, (episodes.task.action_size,), np.float32)
    state_space = gymnasium.spaces.Dict(boxes) if isinstance(boxes, dict) else boxes
    if observer is None:
        return state_space, action_space
    image_spaces = {
        key: gymnasium.spaces.Box(*observer.get_bounds(key), layout.shape, layout.dtype)
        for key, layout in observer.layouts.items()
    }
    return gymnasium.spaces.Dict({STATE_KEY: state_space, **image_spaces}), action_space


def copy_observation(observation: Observation) -> Any:
    if isinstance(observation, Mapping):
        return {name: copy_observation(values) for name, values in observation.items()}
    return np.array(observation)


def named(task: Task, info: dict[str, Any]) -> dict[str, Any]:
    """`info` with the names of the stage and the safety stop in place of their numbers."""
    return info | {"stage": np.array(task.stages, object)[info["stage"]], "safety_stop": _STOPS[info["safety_stop"]]}


def check_render_mode(mode: str | None) -> str | None:
    if mode not in (None, *RENDER_MODES):
        raise unknown("render_mode", mode, RENDER_MODES)
    return mode


def get_picklable_attributes(env: object) -> dict[str, Any]:
    """An env's attributes without its cached properties, such as the renderer, which a copy makes for itself."""
    return {
        name: value
        for name, value in vars(env).items()
        if not isinstance(getattr(type(env), name, None), cached_property)
    }


def _plain(info: dict[str, Any]) -> dict[str, Any]:
    return {k: _plain(v) if isinstance(v, dict) else v.copy() if v.ndim else v.item() for k, v in info.items()}


class GymEnv(gymnasium.Env):
    """On the cpu engine, `model` and `data` are the MuJoCo objects that are simulated."""

    metadata = {"render_modes": RENDER_MODES, "render_fps": 50}  # noqa: RUF012

    def __init__(
        self,
        task: str | Task = "pick-place",
        engine: str = "auto",
        randomisation: Randomisation = NOMINAL,
        render_mode: str | None = None,
        *,
        cameras: Sequence[str] = (),
        image_size: ImageSize | None = None,
        depth: bool = False,
        segmentation: bool = False,
        appearance: Appearance | None = None,
        **task_options: Any,
    ) -> None:
        camera_config = parse_camera_options(cameras, image_size, depth, segmentation, appearance)
        self.render_mode, self.task = check_render_mode(render_mode), load_task(task, **task_options)
        self._env = SingleEnv(self.task, engine, randomisation, camera_config)
        self.model, self.data = self._env.model, self._env.data
        self.observation_space, self.action_space = spaces(self._env.episodes, self._env.camera_observer)
        self.varied = self._env.varied
        self.metadata = self.metadata | {"render_fps": round(1 / self.task.control_timestep)}

    def __getstate__(self) -> dict[str, Any]:
        return get_picklable_attributes(self)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        state = self._env.reset(seed, self.np_random)
        return self._get_observation(), named(self.task, _plain(state.info))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state = self._env.step(action)
        info = named(self.task, _plain(state.info))
        return self._get_observation(), state.reward.item(), state.terminated.item(), state.truncated.item(), info

    def _get_observation(self) -> Any:
        observation = copy_observation(self._env.state.obs)
        return {STATE_KEY: observation, **self._env.render_images()} if self._env.camera_observer else observation

    def get_segmentation_names(self) -> dict[int, str]:
        """Map each id in a segmentation image to the name of its body."""
        return self._env.get_segmentation_names()

    def get_sim(self) -> Sim:
        """Return the physical state, with any edits of `data`."""
        return self._env.read_data()

    @cached_property
    def _camera(self) -> Camera:
        return self.task.make_camera(varied=self.varied)

    def render(self) -> Any:
        if self.render_mode is None:
            raise InputError("to render, make the env with render_mode='rgb_array'")
        return self._camera.frame(self.get_sim())

    def close(self) -> None:
        self._env.close()
        if camera := self.__dict__.pop("_camera", None):
            camera.close()
