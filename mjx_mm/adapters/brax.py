"""A task as a Brax env."""

import contextlib
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjx_mm.env.batched import Env
from mjx_mm.env.state import State
from mjx_mm.env.task import Task
from mjx_mm.kernel.arrays import Array
from mjx_mm.rendering.config import STATE_KEY
from mjx_mm.runtime import compiled
from mjx_mm.tasks.factory import make
from mjx_mm.util import trees
from mjx_mm.util.errors import InputError, check_action

with contextlib.redirect_stdout(io.StringIO()):  # MJX prints when Warp is missing
    from brax import envs


def _replicate(tree: Any, devices: Sequence[jax.Device]) -> Any:
    """Stack a copy of `tree` for each device along a new leading axis, as `pmap` takes it."""
    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), "device"), jax.P("device"))
    return jax.device_put(jax.tree.map(lambda leaf: jnp.stack([leaf] * len(devices)), tree), sharding)


@jax.tree_util.register_pytree_with_keys_class
class _Info(dict[str, Any]):
    """An `info` whose `truncation` stays set after a time-out.

    Brax's `EpisodeWrapper` overwrites it with 0 wherever the inner env is done, which would report a termination.
    """

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, jnp.maximum(value, self["time_out"]) if key == "truncation" else value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Info, (dict(self),)

    def tree_flatten_with_keys(self) -> tuple[list[Any], tuple[str, ...]]:
        keys = tuple(sorted(self))
        return [(jax.tree_util.DictKey(key), self[key]) for key in keys], keys

    @classmethod
    def tree_unflatten(cls, keys: tuple[str, ...], values: Iterable[Any]) -> "_Info":
        return cls(zip(keys, values, strict=True))


def _convert_state(rows: State, batch_shape: tuple[int, ...]) -> envs.State:
    state = jax.tree.map(lambda leaf: leaf.reshape(*batch_shape, *leaf.shape[1:]), rows)
    metrics = {f"reward/{name}": term for name, term in state.info["reward_components"].items()}
    metrics["success"] = (state.info["is_success"] & state.done).astype(float)
    time_out = state.truncated.astype(float)
    info = {"truncation": time_out, "time_out": time_out, "final_obs": state.final_obs}
    return envs.State(state, state.obs, state.reward, state.done.astype(float), metrics, info)


def _get_step_metrics(state: envs.State) -> dict[str, Array]:
    """What one step adds to `info["episode_metrics"]`."""
    counts = {"length": jnp.ones_like(state.done), "time_out": state.info["time_out"]}
    return {"sum_reward": state.reward, **counts, **state.metrics}


def _accumulate_episode(previous: envs.State, state: envs.State) -> dict[str, Any]:
    """The entries of `info` that Brax's trainers otherwise get from `EpisodeWrapper`."""
    is_running = 1 - previous.info["episode_done"]
    totals = previous.info["episode_metrics"]
    return {
        "steps": state.pipeline_state.info["episode_steps"].astype(float),
        "episode_done": state.done,
        "episode_metrics": {name: is_running * totals[name] + x for name, x in _get_step_metrics(state).items()},
    }


class BraxEnv(envs.Env):
    """It takes one key, or a row of keys for a batch, and works under `vmap` and Brax's wrappers.

    It resets itself to a new start, and sets the entries of `info` that Brax's trainers read, so it needs no wrapper.
    """

    def __init__(self, env: Env) -> None:
        if not hasattr(jax, "device_put_replicated"):  # JAX has removed it, and the trainers of Brax 0.14 still call it
            jax.device_put_replicated = _replicate
        self._env, self.task, self.episode_length = env, env.task, env.task.max_steps
        self._run_reset, self._run_step = compiled(self._reset), compiled(self._step)

    @property
    def observation_size(self) -> int | dict[str, Any]:
        layout = self._env.episodes.layout.obs
        if observer := self._env.camera_observer:
            image_shapes = {key: image.shape for key, image in observer.layouts.items()}
            return {STATE_KEY: jax.tree.map(lambda entry: entry.shape, layout), **image_shapes}
        return {name: entry.shape for name, entry in layout.items()} if isinstance(layout, Mapping) else layout.size

    @property
    def action_size(self) -> int:
        return self._env.action_size

    @property
    def backend(self) -> str:
        return self._env.engine.name

    def get_segmentation_names(self) -> dict[int, str]:
        """Map each id in a segmentation image to the name of its body."""
        return self._env.get_segmentation_names()

    def close(self) -> None:
        self._env.close()

    def _reset(self, rng: Array) -> envs.State:
        keys = jax.random.key_data(rng) if jnp.issubdtype(rng.dtype, jax.dtypes.prng_key) else rng
        key_rows = keys.reshape(-1, 2)
        rows = self._env.reset_rows(key_rows, jnp.full(len(key_rows), self.task.stage_index, jnp.int32))
        state = _convert_state(rows, keys.shape[:-1])
        totals = jax.tree.map(jnp.zeros_like, _get_step_metrics(state))
        episode_info = {"steps": totals["length"], "episode_done": state.done, "episode_metrics": totals}
        return state.replace(info=_Info(state.info | episode_info))

    def _step(self, previous: envs.State, action: Array) -> envs.State:
        shape, size = previous.done.shape, previous.done.size
        rows = jax.tree.map(lambda leaf: leaf.reshape(size, *leaf.shape[len(shape) :]), previous.pipeline_state)
        state = _convert_state(self._env.step_rows(rows, action.reshape(size, -1)), shape)
        if not self._env.auto_reset:  # count an episode's success once
            state.metrics["success"] *= ~previous.pipeline_state.done
        info = previous.info | state.info
        if "time_out" in previous.info["episode_metrics"]:  # Brax's EpisodeWrapper replaces these by totals of its own
            info |= _accumulate_episode(previous, state)
        state = state.replace(metrics=previous.metrics | state.metrics, info=type(previous.info)(info))
        if "first_obs" in info:  # Brax's AutoResetWrapper clears `done`, but not between the steps of `action_repeat`
            return trees.select(previous.done > 0, previous.replace(reward=0 * previous.reward), state)
        return state

    def reset(self, rng: Array) -> envs.State:
        return self._reset(rng) if trees.is_traced(rng) else self._run_reset(rng)

    def step(self, state: envs.State, action: Array) -> envs.State:
        shape = (*state.done.shape, self.action_size)
        if not trees.is_traced(action):
            action = check_action(action, shape)
        elif action.shape != shape:
            raise InputError(f"the action must have shape {shape}, not {action.shape}")
        return (self._step if trees.is_traced((state, action)) else self._run_step)(state, action)


def make_brax_env(task: str | Task = "pick-place", **options: Any) -> BraxEnv:
    """Takes the options of `mjx_mm.make`. The batch's size is that of the keys given to `reset`."""
    return BraxEnv(make(task, **options))
