"""A task as a dm_env environment."""

from collections.abc import Sequence
from typing import Any

import dm_env
import numpy as np
from dm_env import specs

from mjx_mm.env.single import SingleEnv
from mjx_mm.env.task import Task
from mjx_mm.policies.inputs import flatten_observation
from mjx_mm.rendering.appearance import Appearance
from mjx_mm.rendering.config import STATE_KEY, ImageSize, parse_camera_options
from mjx_mm.scene.randomisation import NOMINAL, Randomisation
from mjx_mm.tasks import load_task
from mjx_mm.util.errors import InputError


class DmEnv(dm_env.Environment):
    """As dm_env requires, a step after the last one begins a new episode and ignores its action."""

    def __init__(self, env: SingleEnv, seed: int | None, flat_observation: bool) -> None:
        self._env, self._seed, self._rng, self._running = env, seed, np.random.default_rng(seed), False
        self._blocks = None if flat_observation else env.episodes.get_observation_blocks()
        self.task, self.model, self.data = env.task, env.model, env.data
        if env.camera_observer:
            self._blocks = self._blocks or {STATE_KEY: slice(None)}
            if repeated := sorted(self._blocks.keys() & env.camera_observer.layouts.keys()):
                raise InputError(f"{repeated[0]!r} names an image and an observation block: set flat_observation=True")

    def _get_state_observation(self) -> Any:
        obs = flatten_observation(self._env.state.obs)
        return {name: obs[span].copy() for name, span in self._blocks.items()} if self._blocks else obs.copy()

    def _observation(self) -> Any:
        observation = self._get_state_observation()
        return observation | self._env.render_images() if self._blocks else observation

    def reset(self) -> dm_env.TimeStep:
        self._env.reset(self._seed, self._rng)
        self._seed, self._running = None, True
        return dm_env.restart(self._observation())

    def step(self, action: Any) -> dm_env.TimeStep:
        if not self._running:
            return self.reset()
        state = self._env.step(action)
        self._running = not state.done
        kind = dm_env.termination if state.terminated else dm_env.truncation if state.truncated else dm_env.transition
        return kind(state.reward.item(), self._observation())

    def observation_spec(self) -> Any:
        def spec(name: str, values: np.ndarray) -> specs.BoundedArray:
            bound = self.task.observation_bound
            return specs.BoundedArray(values.shape, np.float32, -bound, bound, name)

        observation = self._get_state_observation()
        if not self._blocks:
            return spec("observation", observation)
        entries = {name: spec(name, values) for name, values in observation.items()}
        if observer := self._env.camera_observer:
            for key, layout in observer.layouts.items():
                entries[key] = specs.BoundedArray(layout.shape, layout.dtype, *observer.get_bounds(key), key)
        return entries

    def action_spec(self) -> specs.BoundedArray:
        return specs.BoundedArray((self.task.action_size,), np.float32, -1, 1, "action")

    def control_timestep(self) -> float:
        return self.task.control_timestep

    def get_segmentation_names(self) -> dict[int, str]:
        """Map each id in a segmentation image to the name of its body."""
        return self._env.get_segmentation_names()

    def close(self) -> None:
        self._env.close()


def make_dm_env(
    task: str | Task = "pick-place",
    *,
    engine: str = "auto",
    seed: int | None = None,
    flat_observation: bool = False,
    randomisation: Randomisation = NOMINAL,
    cameras: Sequence[str] = (),
    image_size: ImageSize | None = None,
    depth: bool = False,
    segmentation: bool = False,
    appearance: Appearance | None = None,
    **task_options: Any,
) -> DmEnv:
    """Observations are a dict of named blocks, or one vector with `flat_observation`.

    The camera options are those of `mjx_mm.make`. Images are further entries of the dict, beside the blocks or beside
    the vector as "state".
    """
    camera_config = parse_camera_options(cameras, image_size, depth, segmentation, appearance)
    env = SingleEnv(load_task(task, **task_options), engine, randomisation, camera_config)
    return DmEnv(env, seed, flat_observation)
