"""The functional batched env."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mjx_mm.engines import make_engine
from mjx_mm.engines.sim import Sim
from mjx_mm.env.cpu.stepper import PackedStepper
from mjx_mm.env.devices import ENV_AXIS, DeviceStepper, shard_over_envs
from mjx_mm.env.episode import Episodes
from mjx_mm.env.state import State
from mjx_mm.env.stepping import Stepper
from mjx_mm.env.task import Moment, Task
from mjx_mm.kernel.arrays import Array
from mjx_mm.mjcf.solver import DEFAULT_SOLVER, SolverConfig
from mjx_mm.rendering.observer import CameraObserver
from mjx_mm.runtime import compile_for_host, compiled, get_platform
from mjx_mm.scene.randomisation import NOMINAL, Randomisation
from mjx_mm.util import trees
from mjx_mm.util.errors import InputError, check_action

MAX_ENVS = 1 << 20
_fold_in = jax.jit(jnp.vectorize(jax.random.fold_in, signature="(k),()->(k)"))


def _keys(seeds: Sequence[int]) -> np.ndarray:
    return np.array([divmod(int(seed) % 2**64, 2**32) for seed in seeds], np.uint32)


def seed_keys(seeds: Sequence[int]) -> np.ndarray:
    """For each seed, the key that `Env.reset(seed)` gives its first env."""
    return np.asarray(_fold_in(_keys(seeds), 0))


def check_env_count(num_envs: int) -> int:
    if not (isinstance(num_envs, int | np.integer) and 0 < num_envs <= MAX_ENVS):
        raise InputError(f"num_envs must be a whole number from 1 to {MAX_ENVS}, not {num_envs}")
    return num_envs


def get_segmentation_names(observer: CameraObserver | None) -> dict[int, str]:
    if not (observer and observer.config.segmentation):
        raise InputError("segmentation names need an env with cameras and segmentation=True")
    return dict(observer.segmentation_names)


class Env:
    """`reset` and `step` are pure and already compiled. They also work inside `jax.jit` and `lax.scan`.

    Without `auto_reset`, an env whose episode has ended stays as it is, with reward 0. With a `mesh`, whose one axis
    is named "env", the envs are spread over its devices.
    """

    camera_observer: CameraObserver | None = None

    def __init__(
        self,
        task: Task,
        num_envs: int = 1,
        engine: str = "auto",
        randomisation: Randomisation = NOMINAL,
        auto_reset: bool = True,
        mesh: Mesh | None = None,
        solver: SolverConfig = DEFAULT_SOLVER,
    ) -> None:
        check_env_count(num_envs)
        if mesh and num_envs % mesh.size:
            raise InputError(f"num_envs must be a multiple of the {mesh.size} devices, not {num_envs}")
        self.task, self.num_envs, self.auto_reset, self._mesh = task, int(num_envs), auto_reset, mesh
        self.randomisation = randomisation
        self._solver = solver
        self.episodes = Episodes(task, randomisation)
        self.engine = make_engine(engine, task.model, task.n_sub_steps, self.episodes.variation.varied, solver)
        self._run_begin = compiled(jax.vmap(self.episodes.begin))
        self.action_size = task.action_size
        self.observation_size = self.episodes.observation_size
        self._empty_mask = np.zeros(self.num_envs, bool)
        self._traced_stepper = Stepper(self.episodes, self.engine, self._has_resetting_stepper)
        self._step_inside_jit = shard_over_envs(self._traced_stepper.step_all, mesh)
        self.steps_on_host = self.engine.name == "cpu" or (get_platform() == "cpu" and not mesh)

    @property
    def _has_resetting_stepper(self) -> bool:
        return self.auto_reset

    @cached_property
    def packed_stepper(self) -> PackedStepper:
        return PackedStepper(self.episodes, self.engine, self._has_resetting_stepper)

    @cached_property
    def _stepper(self) -> Stepper:
        """The one that is called outside jit."""
        if self.steps_on_host:
            return self.packed_stepper
        return DeviceStepper(self.episodes, self.engine, self._has_resetting_stepper, self._mesh)

    def __reduce__(self) -> tuple[Any, ...]:
        options = self.randomisation, self.auto_reset, self._mesh, self._solver
        return type(self), (self.task, self.num_envs, self.engine.name, *options)

    def reset(self, key: Array | int, stage: int | None = None, first: int = 0) -> State:
        """`key` is a JAX key or a seed. Env i's start depends only on it and on `first + i`."""
        keys = self.derive_keys(key, first)
        stage = self.task.stage_index if stage is None else stage % len(self.task.stages)
        stages = np.zeros(self.num_envs, np.int32) + stage
        if trees.is_traced((keys, stages)):
            return self.reset_rows(keys, stages)
        return self.restart(self.blank(self.num_envs)._replace(key=keys, stage=stages), np.ones(self.num_envs, bool))

    def derive_keys(self, key: Array | int, first: int = 0) -> Array:
        """Return the key of each env, as `reset` derives them."""
        if isinstance(key, int | np.integer):
            key = _keys([int(key)])[0]
        elif jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            key = jax.random.key_data(key)
        return _fold_in(key, first + np.arange(self.num_envs))

    def start_at(self, state: State, starts: Sequence[tuple[Sim, Any]]) -> State:
        """Begin each env's next episode from a given physical state and memory."""
        return self._stepper.read_start_sensors(self._run_begin(state.key, state.stage, trees.stack(list(starts))))

    def restart(self, state: State, reset_mask: Array) -> State:
        """Begin the next episode in the envs of `reset_mask`, and leave the others as they are."""
        state, action = self.place((state, np.zeros((self.num_envs, self.action_size), np.float32)))
        return self._stepper.step(state, action, ~self._empty_mask, np.asarray(reset_mask))

    def step(self, state: State, action: Array) -> State:
        """Outside jit, an action that is not finite is refused. Inside, it ends that env's episode."""
        if not (traced := trees.is_traced(action)):
            action = check_action(action, (self.num_envs, self.action_size))
        elif action.shape != (self.num_envs, self.action_size):
            raise InputError(f"the action must have shape {(self.num_envs, self.action_size)}, not {action.shape}")
        is_packed = self.steps_on_host and self.packed_stepper.is_packed(state)
        if traced or (not is_packed and trees.is_traced(state)):
            return self._step_inside_jit(state, action)
        return self.step_unchecked(state, action)

    def step_unchecked(self, state: State, action: Array, reset_mask: Array | None = None) -> State:
        """`step` as it behaves inside jit, for loops in Python. Envs in `reset_mask` then restart."""
        reset_mask = self._empty_mask if reset_mask is None else reset_mask
        return self._stepper.step(state, action, self._empty_mask, reset_mask)

    def reset_rows(self, keys: Array, stages: Array) -> State:
        """`reset` for any number of envs, each with its own key, inside jit."""
        return self._traced_stepper.read_start_sensors(jax.vmap(self.episodes.begin)(keys, stages))

    def step_rows(self, state: State, action: Array) -> State:
        """`step` for any number of envs, inside jit."""
        return self._traced_stepper.step_all(state, action)

    @cached_property
    def _run_conditions(self) -> Callable[[Moment], dict[str, Array]]:
        return compile_for_host(jax.vmap(self.task.get_success_conditions))

    def get_success_conditions(self, state: State) -> dict[str, Array]:
        """Return each env's `Task.get_success_conditions`."""
        return self._run_conditions(state.host.moment)

    def blank(self, size: int) -> State:
        """Zeros in the shape of a state of `size` envs."""
        return jax.tree.map(lambda leaf: np.zeros((size, *leaf.shape), leaf.dtype), self.episodes.layout)

    def get_segmentation_names(self) -> dict[int, str]:
        """Map each id in a segmentation image to the name of its body."""
        return get_segmentation_names(self.camera_observer)

    def close(self) -> None:
        """Free the cameras' GL context, if there is one."""
        if self.camera_observer:
            self.camera_observer.close()

    def place(self, tree: Any) -> Any:
        """Spread rows over the devices that step them."""
        if self.steps_on_host:
            return tree
        return jax.device_put(tree, self._mesh and NamedSharding(self._mesh, PartitionSpec(ENV_AXIS)))
