"""One env with NumPy in and out, and a state of its own. Gymnasium, dm_env and the viewer share it."""

import copy
import os
from functools import cache, cached_property
from typing import Any

import mujoco
import numpy as np

from mjx_mm.engines.sim import INPUTS, Sim, spans
from mjx_mm.engines.single_cpu import SingleCpuEngine
from mjx_mm.env.batched import Env, get_segmentation_names, seed_keys
from mjx_mm.env.cpu.packing import views
from mjx_mm.env.cpu.single_stepper import SingleStepper
from mjx_mm.env.episode import Episodes
from mjx_mm.env.state import State
from mjx_mm.env.task import Task
from mjx_mm.rendering.config import CameraConfig
from mjx_mm.rendering.observer import CameraObserver
from mjx_mm.scene.randomisation import NOMINAL, Randomisation
from mjx_mm.util.errors import EpisodeOver, InputError, check_action

_DERIVED_ATTRIBUTES = ("state", "_mirrors", "_stepper", "_reset_stepper")  # They alias the buffers of a `SingleEnv`.
_NO_ENV = np.zeros(1, bool)


@cache
def _get_jax_process_id() -> int:
    """The process that made the first env, and so started JAX. A forked child inherits the cached value."""
    return os.getpid()


class _SharedEnv(Env):
    """An `Env` holds no state, so the copies of a `SingleEnv` share it and its compiled programs."""

    @cached_property
    def single_stepper(self) -> SingleStepper:
        return SingleStepper(self.episodes, self.engine)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_SharedEnv":
        return self


class SingleEnv:
    """`state` is overwritten by each call. On the cpu engine, `model` and `data` are what is simulated.

    A deep copy or an unpickled copy continues the episode as the original does.
    """

    def __init__(
        self,
        task: Task,
        engine: str = "auto",
        randomisation: Randomisation = NOMINAL,
        camera_config: CameraConfig | None = None,
    ) -> None:
        _get_jax_process_id()
        if camera_config:
            camera_config.check_model(task.visual_model)
            camera_config.check_memory(1)
        self.task = task
        self._env = _SharedEnv(task, 1, engine, randomisation, auto_reset=False)
        self.varied = self.episodes.variation.varied
        self.camera_observer: CameraObserver | None = None
        if camera_config:
            self.camera_observer = task.make_camera_observer(camera_config, self.varied, self._env.engine.name)
        # Varied entries are indices into the physics model, and a rangefinder would also detect visual geoms.
        needs_physics_model = self.varied or task.model.nsensor
        self.model = copy.copy(task.model if needs_physics_model else task.visual_model)
        self.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)
        self.data = mujoco.MjData(self.model)
        self._buffer = self._env.single_stepper.make_buffer()
        self._started = False
        self._derive_attributes()

    @property
    def episodes(self) -> Episodes:
        return self._env.episodes

    def _derive_attributes(self) -> None:
        stepper, engine = self._env.single_stepper, self._env.engine
        # A start's sensors need its parameters, which `model` gets only afterwards.
        self._stepper = self._reset_stepper = stepper.bind_buffer(self._buffer, engine)
        if engine.name == "cpu":
            single_engine = SingleCpuEngine(self.model, self.data, self.task.n_sub_steps)
            self._stepper = stepper.bind_buffer(self._buffer, single_engine)
        self.state: State = views(stepper.state_packing.field_layouts, self._buffer[0])
        names = [name for name in INPUTS if getattr(self.data, name).size]
        self._mirrors = [(getattr(self.data, name), getattr(self.state.sim, name)) for name in names]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _DERIVED_ATTRIBUTES}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._derive_attributes()

    def reset(self, seed: int | None, rng: np.random.Generator) -> State:
        """A seed gives the start of env 0 of a batched env. Without one, the stream of starts goes on."""
        if _get_jax_process_id() != os.getpid():  # not in `__init__`, whose errors Gymnasium's workers lose
            raise InputError(
                "JAX hangs in a forked process: use make_vec's default vectorization_mode, which is batched, "
                "or start workers by 'spawn', as with vector_kwargs={'context': 'spawn'}"
            )
        if seed is None and not self._started:
            seed = int(rng.integers(2**32))
        if seed is not None:
            self.state.key[:] = seed_keys([seed])[0]
        self.state.stage[...] = self.task.stage_index
        if start := self.task.numpy_start(rng):
            self._stepper.store_state(self._env.start_at(self._stepper.state, [start]))
        else:
            self._reset_stepper.step_in_place(np.zeros((1, self.task.action_size)), ~_NO_ENV, ~_NO_ENV)
        for name, span in spans(self.varied).items():
            getattr(self.model, name).flat[self.varied[name]] = self.state.sim.params[span]
        mujoco.mj_resetData(self.model, self.data)
        self._write_data()
        mujoco.mj_forward(self.model, self.data)
        self.data.qacc_warmstart = self.state.sim.qacc_warmstart
        self._started = True
        return self.state

    def step(self, action: Any) -> State:
        if not self._started or self.state.terminated or self.state.truncated:
            raise EpisodeOver("the episode has ended or has not begun: call reset before step")
        action = check_action(action, (self.task.action_size,))
        self.read_data()
        self._stepper.step_in_place(action[None], _NO_ENV, _NO_ENV)
        self._write_data()
        return self.state

    def render_images(self) -> dict[str, np.ndarray]:
        """Return the images of `state` by their keys in the observation, which are none without cameras."""
        if self.camera_observer is None:
            return {}
        batch = self._stepper.state
        return {
            key: np.array(rows)[0] for key, rows in self.camera_observer.render_images(batch.sim, batch.key).items()
        }

    def get_segmentation_names(self) -> dict[int, str]:
        return get_segmentation_names(self.camera_observer)

    def close(self) -> None:
        if self.camera_observer:
            self.camera_observer.close()

    def read_data(self) -> Sim:
        """Copy the user's edits of `data` into `state.sim`, and return that."""
        for data_field, state_field in self._mirrors:
            state_field[:] = data_field
        return self.state.sim

    def _write_data(self) -> None:
        for data_field, state_field in self._mirrors:
            data_field[:] = state_field
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)
