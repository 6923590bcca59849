"""The batched env as a Gymnasium vector env."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from mjx_mm.adapters.gym import (
    RENDER_MODES,
    check_render_mode,
    copy_observation,
    get_picklable_attributes,
    named,
    spaces,
)
from mjx_mm.env.batched import seed_keys
from mjx_mm.env.camera_env import make_batched_env
from mjx_mm.env.state import State
from mjx_mm.env.task import Moment, Task
from mjx_mm.rendering.appearance import Appearance
from mjx_mm.rendering.camera import Camera
from mjx_mm.rendering.config import ImageSize, parse_camera_options
from mjx_mm.runtime import compiled
from mjx_mm.scene.randomisation import NOMINAL, Randomisation
from mjx_mm.tasks import load_task
from mjx_mm.util import trees
from mjx_mm.util.errors import EpisodeOver, InputError, check_action


def _masked(info: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """Gymnasium's layout: beside each entry, `_entry` says which envs have it."""
    entries = {key: _masked(value, mask) if isinstance(value, dict) else value for key, value in info.items()}
    return entries | {f"_{key}": mask.copy() for key in info}


def _limit_steps(task: Task, max_episode_steps: int | None) -> Task:
    """As in `gymnasium.make`, the task's own time limit still holds, and -1 adds none."""
    if max_episode_steps is None or max_episode_steps == -1:
        return task
    if not (isinstance(max_episode_steps, int | np.integer) and max_episode_steps > 0):
        raise InputError(f"max_episode_steps must be an integer above 0, got {max_episode_steps!r}")
    limited = copy.copy(task)
    limited.max_steps = min(task.max_steps, int(max_episode_steps))
    return limited


class GymVectorEnv(VectorEnv):
    """As in Gymnasium's own vector envs, `reset(seed=k)` gives env i the seed k + i."""

    def __init__(
        self,
        num_envs: int = 1,
        task: str | Task = "pick-place",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        *,
        engine: str = "auto",
        randomisation: Randomisation = NOMINAL,
        max_episode_steps: int | None = None,
        cameras: Sequence[str] = (),
        image_size: ImageSize | None = None,
        depth: bool = False,
        segmentation: bool = False,
        appearance: Appearance | None = None,
        **task_options: Any,
    ) -> None:
        camera_config = parse_camera_options(cameras, image_size, depth, segmentation, appearance)
        self.render_mode, self._mode = check_render_mode(render_mode), AutoresetMode(autoreset_mode)
        self.num_envs, self.task = num_envs, _limit_steps(load_task(task, **task_options), max_episode_steps)
        auto_reset = self._mode is AutoresetMode.SAME_STEP
        self._env = make_batched_env(self.task, camera_config, num_envs, engine, randomisation, auto_reset)
        fps = round(1 / self.task.control_timestep)
        self.metadata = {"autoreset_mode": self._mode, "render_modes": RENDER_MODES, "render_fps": fps}
        self.single_observation_space, self.single_action_space = spaces(self._env.episodes, self._env.camera_observer)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._state: State | None = None
        self._ended, self._all = np.zeros(num_envs, bool), np.ones(num_envs, bool)

    def __getstate__(self) -> dict[str, Any]:
        return get_picklable_attributes(self)

    def _format_info(self, info: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
        return _masked(named(self.task, jax.tree.map(np.array, info)), mask)

    @cached_property
    def _get_start_info(self) -> Callable[[Moment], dict[str, Any]]:
        return compiled(jax.vmap(self._env.episodes.get_start_info))

    def _get_same_step_info(self, state: State) -> dict[str, Any]:
        """An env that has just restarted reports its new episode, and the old one under `final_info`."""
        info = jax.tree.map(np.array, state.info)
        start_info = jax.device_get(self._get_start_info(state.moment))
        for values, start_values in zip(jax.tree.leaves(info), jax.tree.leaves(start_info), strict=True):
            values[self._ended] = start_values[self._ended]
        final_obs = np.full(self.num_envs, None)
        for i in np.flatnonzero(self._ended):
            final_obs[i] = copy_observation(trees.rows(state.final_obs, i))
        return self._format_info(info, self._all) | {
            "final_obs": final_obs,
            "final_info": self._format_info(state.info, self._ended),
            "_final_obs": self._ended.copy(),
            "_final_info": self._ended.copy(),
        }

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is None or isinstance(seed, int | np.integer):
            super().reset(seed=None if seed is None else int(seed))
            seed = [None if seed is None else seed + i for i in range(self.num_envs)]
        chosen = np.asarray((options or {}).get("reset_mask", self._all), bool)
        if len(seed) != self.num_envs or chosen.shape != self._all.shape:
            raise InputError(f"a list of seeds or a reset_mask must have {self.num_envs} entries")
        state = self._state or self._env.reset(int(self.np_random.integers(2**32)))
        seeded = chosen & np.array([each is not None for each in seed])
        keys = np.where(seeded[:, None], seed_keys([each or 0 for each in seed]), state.key)
        self._state, self._ended = self._env.restart(state._replace(key=keys), chosen), self._ended & ~chosen
        return copy_observation(self._state.obs), self._format_info(self._state.host.info, chosen)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._state is None or (self._mode is AutoresetMode.DISABLED and self._ended.any()):
            raise EpisodeOver("an episode has ended or has not begun: call reset before step")
        actions = check_action(actions, (self.num_envs, self.task.action_size))
        restarting = self._ended if self._mode is AutoresetMode.NEXT_STEP else None
        self._state = self._env.step_unchecked(self._state, actions, restarting)
        state = self._state.host
        self._ended = state.done
        if self._mode is AutoresetMode.SAME_STEP and self._ended.any():
            info = self._get_same_step_info(state)
        else:
            info = self._format_info(state.info, self._all)
        return (
            copy_observation(state.obs),
            np.array(state.reward),
            np.array(state.terminated),
            np.array(state.truncated),
            info,
        )

    def get_segmentation_names(self) -> dict[int, str]:
        """Map each id in a segmentation image to the name of its body."""
        return self._env.get_segmentation_names()

    @cached_property
    def _camera(self) -> Camera:
        return self.task.make_camera(varied=self._env.episodes.variation.varied)

    def render(self) -> Any:
        if self.render_mode is None or self._state is None:
            raise InputError("to render, make the env with render_mode='rgb_array' and reset it")
        sim = self._state.host.sim
        return tuple(self._camera.frame(trees.rows(sim, index)) for index in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        self._env.close()
        if camera := self.__dict__.pop("_camera", None):
            camera.close()
