"""One env's episodes as pure functions: the start, and what happens before and after each step's physics."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjx_mm.engines.sim import Sim, is_state_finite
from mjx_mm.env.applicability import require_applicable
from mjx_mm.env.disturbances import DisturbanceState
from mjx_mm.env.servos import ServoState
from mjx_mm.env.state import State
from mjx_mm.env.task import Moment, Task
from mjx_mm.kernel import frames
from mjx_mm.kernel.arrays import Array
from mjx_mm.kernel.rules import SafetyStop
from mjx_mm.policies.inputs import Observation, flatten_observation, get_entry_slices
from mjx_mm.scene.randomisation import NOMINAL, Randomisation
from mjx_mm.util import trees
from mjx_mm.util.errors import InputError


class EpisodeKeys(NamedTuple):
    state: Array  # kept in `State.key`
    start: Array
    params: Array
    disturbances: Array


class Command(NamedTuple):
    """The result of `Task.act`, which the step carries across the physics."""

    ctrl: Array
    is_active: Array  # whether physics runs
    is_action_finite: Array
    memory: Any
    delayed_commands: Array | None  # the new `DisturbanceState.queue`
    servos: ServoState | None  # and `DisturbanceState.servos`


class _Observations(NamedTuple):
    noisy: Observation
    exact: Observation
    privileged: Array | None


def split_episode_key(key: Array) -> EpisodeKeys:
    return EpisodeKeys(*jax.random.split(key, 4))


def clear_reward(state: State, mask: Array) -> State:
    """Where `mask` is set, zero the reward and its components."""
    reward, components = jax.tree.map(lambda x: jnp.where(mask, 0, x), (state.reward, state.info["reward_components"]))
    return state._replace(reward=reward, info=state.info | {"reward_components": components})


def _cast_like[T](tree: T, like: T) -> T:
    return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), tree, like)


def _convert_vector(name: str, values: Any) -> Array:
    if isinstance(values, Mapping) or jnp.ndim(jnp.asarray(values)) > 1:
        found = "a mapping" if isinstance(values, Mapping) else f"shape {jnp.shape(values)}"
        raise InputError(f"{name} must be a number or a vector, got {found}")
    return jnp.atleast_1d(jnp.asarray(values, jnp.float32))


class Episodes:
    """Every method is for one env. `layout` is a `State` of shapes and types."""

    def __init__(self, task: Task, randomisation: Randomisation) -> None:
        self.task = task
        require_applicable(randomisation, task)
        self.variation = task.make_variation(randomisation)
        self._disturbances = task.make_disturbances(randomisation)
        self._observe = jax.jit(self._convert_observation)  # traced once, though a step may call it twice
        self.begin = jax.jit(self._begin)
        self.layout: State = self.begin.eval_shape(np.zeros(2, np.uint32), np.int32(0))
        self.observation_size: int = sum(leaf.size for leaf in jax.tree.leaves(self.layout.obs))

    def get_observation_blocks(self) -> dict[str, slice]:
        """Return the named parts of the flattened observation."""
        if isinstance(self.layout.obs, Mapping):
            return get_entry_slices(self.layout.obs)
        return self.task.observation_blocks()

    def _convert_observation(self, now: Moment) -> Observation:
        observation = self.task.observe(now)
        if not isinstance(observation, Mapping):
            return _convert_vector("the observation", observation)
        if not observation:
            raise InputError("the observation is an empty mapping")
        return {name: _convert_vector(f"observation {name!r}", values) for name, values in observation.items()}

    def _measure_moment(self, now: Moment, disturbances: DisturbanceState) -> Moment:
        """Actions and observations depend on what the robot measures. Rewards and outcomes depend on the truth."""
        return now._replace(sim=self._disturbances.read_sensors(disturbances, now.sim))

    def _compute_observations(self, now: Moment, disturbances: DisturbanceState, key: Array) -> _Observations:
        now = self._measure_moment(now, disturbances)
        noisy = exact = self._observe(now)
        if self._disturbances.has_noise:
            noisy = self._observe(now._replace(sim=self._disturbances.add_noise(disturbances, now.sim, key)))
        return _Observations(noisy, exact, self.task.observe_privileged(now))

    def _store_observations(self, state: State, current: _Observations, final: _Observations) -> State:
        return state._replace(
            obs=current.noisy,
            final_obs=final.noisy,
            noiseless=(current.exact, final.exact) if self._disturbances.has_noise else None,
            privileged=None if current.privileged is None else (current.privileged, final.privileged),
        )

    @staticmethod
    def _get_current_observations(state: State) -> _Observations:
        return _Observations(state.obs, state.exact_obs, state.privileged and state.privileged[0])

    @staticmethod
    def _get_final_observations(state: State) -> _Observations:
        return _Observations(state.final_obs, state.exact_final_obs, state.privileged and state.privileged[1])

    def get_idle_ctrl(self, now: Moment) -> Array:
        """MuJoCo's `ctrl` for the zero action."""
        return jnp.asarray(self.task.act(now, jnp.zeros(self.task.action_size))[0], float)

    def _begin(self, key: Array, stage: Array, start: tuple[Sim, Any] | None = None) -> State:
        """A new episode. The task's start depends on the key alone, not on the randomisation."""
        keys = split_episode_key(key)
        start_key = jax.random.fold_in(keys.disturbances, 3)
        sim, memory = start or self._disturbances.modify_start(start_key, *self.task.start(keys.start))
        sim = jax.tree.map(lambda x: jnp.asarray(x, float), sim._replace(params=self.variation.draw(keys.params)))
        for name, offset in self.variation.get_height_offsets(sim.params).items():
            pose = self.task.get_pose(sim, name)
            sim = self.task.set_pose(sim, name, pose.pos + offset * frames.Z)
        now = Moment(sim, memory, stage)
        now = now._replace(memory=self.task.remember_sizes(now, self.variation.get_sizes(sim.params)))
        now = jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), now)  # weak types would recompile
        disturbances = self._disturbances.sample(keys.disturbances, lambda: self.get_idle_ctrl(now))
        now = now._replace(sim=self._disturbances.offset_start(disturbances, now.sim))
        observations = self._compute_observations(now, disturbances, keys.state)
        state = State(
            obs=observations.noisy,
            reward=jnp.zeros((), float),
            terminated=jnp.array(False),
            truncated=jnp.array(False),
            final_obs=observations.noisy,
            info=self.get_start_info(now),
            noiseless=None,
            privileged=None,
            sim=now.sim,
            memory=now.memory,
            disturbances=disturbances,
            stage=now.stage,
            steps=jnp.zeros((), jnp.int32),
            key=keys.state,
        )
        return self._store_observations(state, observations, observations)

    def add_start_sensors(self, state: State, sensordata: Array) -> State:
        """Observe an episode's start again, with the sensor values that an engine has computed for it."""
        state = state._replace(sim=state.sim._replace(sensordata=sensordata))
        current = self._compute_observations(state.moment, state.disturbances, state.key)
        final, info = trees.select(
            state.done,  # Set after an automatic reset, where these two describe the previous episode.
            (self._get_final_observations(state), state.info),
            (current, self.get_start_info(state.moment)),
        )
        return self._store_observations(state._replace(info=info), current, final)

    def get_start_info(self, now: Moment) -> dict[str, Any]:
        """`State.info` before an episode's first step."""
        terms = dict.fromkeys(jax.eval_shape(self.task.reward, now), jnp.zeros((), float))
        zero = jnp.zeros((), jnp.int32)
        return self._make_info(now, terms, success=jnp.array(False), stop=zero, steps=zero)

    def _make_info(
        self, now: Moment, terms: dict[str, Array], success: Array, stop: Array, steps: Array
    ) -> dict[str, Any]:
        return {
            **{name: jnp.asarray(value, jnp.asarray(value).dtype) for name, value in self.task.info(now).items()},
            "reward_components": terms,
            "is_success": success,
            "safety_stop": stop,
            "stage": now.stage,
            "episode_steps": steps,
        }

    def apply_action(self, state: State, action: Array) -> Command:
        """The part of a step before the physics."""
        measured = self._measure_moment(state.moment, state.disturbances)
        ctrl, memory = self.task.act(measured, jnp.clip(jnp.nan_to_num(action), -1, 1))
        ctrl, sent = self._disturbances.transmit_command(state.disturbances, jnp.asarray(ctrl, float), state.steps)
        is_action_finite = jnp.isfinite(action).all()
        is_active = is_action_finite & jnp.isfinite(ctrl).all() & is_state_finite(state.sim)
        return Command(jnp.where(is_active, ctrl, 0), is_active, is_action_finite, memory, sent.queue, sent.servos)

    def complete_step(self, state: State, command: Command, sim: Sim) -> State:
        """The part of a step after the physics has given `sim`. What a learner reads is always finite."""
        steps = state.steps + 1
        disturbances = state.disturbances._replace(queue=command.delayed_commands, servos=command.servos)
        sim, disturbances = self._disturbances.apply_disturbances(disturbances, sim, steps)
        now = Moment(sim, command.memory, state.stage)
        now = now._replace(memory=_cast_like(self.task.remember(now), state.memory))
        observations = self._compute_observations(now, disturbances, jax.random.fold_in(state.key, steps))
        terms = {name: jnp.asarray(term, float) for name, term in self.task.reward(now).items()}
        outcome = self.task.get_stage_outcome(now)

        checksum = flatten_observation(observations.noisy).sum() + sum(terms.values())
        is_finite = command.is_active & is_state_finite(sim) & jnp.isfinite(checksum)
        non_finite_stop = jnp.where(
            command.is_action_finite, SafetyStop.NON_FINITE_STATE.value, SafetyStop.NON_FINITE_ACTION.value
        )
        stop = jnp.where(is_finite, outcome.safety_stop, non_finite_stop).astype(jnp.int32)
        success = jnp.asarray(outcome.success, bool) & (stop == SafetyStop.NONE.value)
        terminated = (success & self.task.terminate_on_success) | (stop != SafetyStop.NONE.value)

        previous_observations = jax.tree.map(jnp.nan_to_num, self._get_current_observations(state))
        observations = trees.select(is_finite, observations, previous_observations)
        terms = {name: jnp.where(is_finite, term, 0) for name, term in terms.items()}
        info = self._make_info(now, terms, success, stop, steps)
        return self._store_observations(state, observations, observations)._replace(
            reward=sum(terms.values()),
            terminated=terminated,
            truncated=~terminated & (steps >= self.task.max_steps),
            info=jax.tree.map(lambda x: jnp.nan_to_num(x) if x.dtype.kind == "f" else x, info),
            sim=sim,
            memory=now.memory,
            disturbances=disturbances,
            steps=steps,
        )

    def restart(self, state: State, full_reset: Array) -> State:
        """The next episode. Without `full_reset`, it still reports how the previous step ended."""
        started = self.begin(state.key, state.stage)
        return trees.select(full_reset, started, self.keep_outcome(started, state))

    def keep_outcome(self, started: State, ended: State) -> State:
        """Return `started`, reporting the last step of `ended`. This also takes batches."""
        return self._store_observations(
            started._replace(**{name: getattr(ended, name) for name in ("reward", "terminated", "truncated", "info")}),
            self._get_current_observations(started),
            self._get_final_observations(ended),
        )


def get_observation_size(task: Task) -> int:
    """Return the size of a task's flattened observation."""
    return Episodes(task, NOMINAL).observation_size
