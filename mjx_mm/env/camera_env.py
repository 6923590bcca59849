"""The functional batched env, with camera images in its observations."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjx_mm.engines.sim import Sim
from mjx_mm.env.batched import Env, check_env_count
from mjx_mm.env.state import State
from mjx_mm.env.task import Task
from mjx_mm.kernel.arrays import Array
from mjx_mm.mjcf.solver import DEFAULT_SOLVER, SolverConfig
from mjx_mm.rendering.config import STATE_KEY, CameraConfig
from mjx_mm.scene.randomisation import NOMINAL, Randomisation
from mjx_mm.util import trees
from mjx_mm.util.errors import InputError

type _Images = dict[str, Array]
type _Step = Callable[[State, Array, np.ndarray, Array], State]  # as `Stepper.step`


def _map_observations(state: State, convert_current: Callable[..., Any], convert_final: Callable[..., Any]) -> State:
    noiseless = state.noiseless and (convert_current(state.noiseless[0]), convert_final(state.noiseless[1]))
    return state._replace(obs=convert_current(state.obs), final_obs=convert_final(state.final_obs), noiseless=noiseless)


def _add_images(state: State, images: _Images, final_images: _Images) -> State:
    current = jax.tree.map(jnp.asarray, images)
    final = current if final_images is images else jax.tree.map(jnp.asarray, final_images)
    return _map_observations(state, lambda obs: {STATE_KEY: obs, **current}, lambda obs: {STATE_KEY: obs, **final})


class CameraEnv(Env):
    """An observation is a dict: the task's own under "state", and the images.

    The steppers never see an image. They also never restart an env by themselves, so that the last state of an
    episode can be rendered before this class restarts it.
    """

    def __init__(
        self,
        task: Task,
        config: CameraConfig,
        num_envs: int = 1,
        engine: str = "auto",
        randomisation: Randomisation = NOMINAL,
        auto_reset: bool = True,
        solver: SolverConfig = DEFAULT_SOLVER,
    ) -> None:
        config.check_model(task.visual_model)
        config.check_memory(check_env_count(num_envs))
        super().__init__(task, num_envs, engine, randomisation, auto_reset, solver=solver)
        self._observer = task.make_camera_observer(config, self.episodes.variation.varied, self.engine.name)
        self.camera_observer = self._observer
        self._step_inside_jit = self.step_rows

    @property
    def _has_resetting_stepper(self) -> bool:
        return False

    def __reduce__(self) -> tuple[Any, ...]:
        options = self.num_envs, self.engine.name, self.randomisation, self.auto_reset, self._solver
        return type(self), (self.task, self._observer.config, *options)

    def _remove_images(self, state: State) -> State:
        if not (isinstance(state.obs, dict) and state.obs.keys() == {STATE_KEY, *self._observer.layouts}):
            raise InputError(f"the state is not of an env with cameras={self._observer.config.cameras}")
        return _map_observations(state, lambda obs: obs[STATE_KEY], lambda obs: obs[STATE_KEY])

    def _render(self, state: State, mask: Array | None = None) -> _Images:
        return self._observer.render_images(state.sim, state.key, mask)

    def _add_rendered_images(self, state: State) -> State:
        images = self._render(state)
        return _add_images(state, images, images)

    def blank(self, size: int) -> State:
        images = {key: np.zeros((size, *layout.shape), layout.dtype) for key, layout in self._observer.layouts.items()}
        return _add_images(super().blank(size), images, images)

    def start_at(self, state: State, starts: Sequence[tuple[Sim, Any]]) -> State:
        return self._add_rendered_images(super().start_at(state, starts))

    def reset_rows(self, keys: Array, stages: Array) -> State:
        return self._add_rendered_images(super().reset_rows(keys, stages))

    def restart(self, state: State, reset_mask: Array) -> State:
        reset_mask = np.asarray(reset_mask, bool)
        started = super().restart(self._remove_images(state), reset_mask)
        images = self._render(started, reset_mask)
        current, final = (
            trees.select(reset_mask, images, {key: obs[key] for key in images}) for obs in (state.obs, state.final_obs)
        )
        return _add_images(started, current, final)

    def step_unchecked(self, state: State, action: Array, reset_mask: Array | None = None) -> State:
        return self._step_with(self._stepper.step, state, action, reset_mask)

    def step_rows(self, state: State, action: Array) -> State:
        return self._step_with(self._traced_stepper.step, state, action, None)

    def _step_with(self, step: _Step, state: State, action: Array, reset_mask: Array | None) -> State:
        empty_mask = np.zeros(len(action), bool)
        state = self._remove_images(state)
        if self.auto_reset:  # These flags are of the previous episode, and would make the stepper skip the env.
            state = state._replace(terminated=empty_mask, truncated=empty_mask)
        stepped = step(state, action, empty_mask, empty_mask if reset_mask is None else reset_mask)
        final_images = self._render(stepped)
        if not self.auto_reset:
            return _add_images(stepped, final_images, final_images)

        def restart_ended() -> tuple[State, _Images]:
            started = step(stepped, action, ~empty_mask, ended_mask)
            images = trees.select(ended_mask, self._render(started, ended_mask), final_images)
            return self.episodes.keep_outcome(started, stepped), images

        ended_mask = stepped.done
        if trees.is_traced(ended_mask):
            state, images = jax.lax.cond(ended_mask.any(), restart_ended, lambda: (stepped, final_images))
        else:
            state, images = restart_ended() if ended_mask.any() else (stepped, final_images)
        return _add_images(state, images, final_images)


def make_batched_env(
    task: Task,
    camera_config: CameraConfig | None,
    num_envs: int,
    engine: str,
    randomisation: Randomisation,
    auto_reset: bool,
    solver: SolverConfig = DEFAULT_SOLVER,
) -> Env:
    """Return a `CameraEnv`, or without cameras an `Env`."""
    if camera_config:
        return CameraEnv(task, camera_config, num_envs, engine, randomisation, auto_reset, solver)
    return Env(task, num_envs, engine, randomisation, auto_reset, solver=solver)
