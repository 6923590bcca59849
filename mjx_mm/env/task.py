"""What a task is. Write each function for one env; the env batches and compiles them."""

import math
import pickle
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mjx_mm.engines.sim import Sim, Varied, initial_sim
from mjx_mm.env.contact_sensors import ContactPair, add_contact_sensors, get_contact_addresses
from mjx_mm.env.disturbances import Disturbances
from mjx_mm.env.entities import Entity
from mjx_mm.env.learning import Features, TrainingDefaults, Transition
from mjx_mm.env.pickling import register_reducers
from mjx_mm.kernel.arrays import Array
from mjx_mm.kernel.frames import Pose, Velocity
from mjx_mm.kernel.rig import Rig
from mjx_mm.mjcf.physics import physics_model
from mjx_mm.policies.inputs import Expert, Observation
from mjx_mm.rendering.camera import Camera
from mjx_mm.rendering.config import CameraConfig
from mjx_mm.rendering.observer import CameraObserver
from mjx_mm.robots.robot import Robot
from mjx_mm.runtime import disable_async_dispatch
from mjx_mm.scene import SceneConfig
from mjx_mm.scene.markers import find_marker_geoms
from mjx_mm.scene.randomisation import Randomisation
from mjx_mm.scene.variation import Parts, Variation
from mjx_mm.util.errors import InputError, unknown

register_reducers()


class Moment(NamedTuple):
    """One env at one instant."""

    sim: Sim  # qpos, qvel, mocap_pos and the rest of the physics
    memory: Any  # the task's own pytree of arrays
    stage: Array  # an index into `Task.stages`


class Outcome(NamedTuple):
    """A safety stop ends the episode, and so does success unless the task says otherwise."""

    success: Array
    safety_stop: Array | int = 0  # a `SafetyStop` code


class _CompiledSpec(NamedTuple):
    spec: mujoco.MjSpec
    visual_model: mujoco.MjModel
    model: mujoco.MjModel
    checksum: int  # of `visual_model` as it was compiled
    contact_pairs: tuple[ContactPair, ...]


class Task(ABC):
    """A scene, and the functions that define its episodes.

    Args:
        spec: The scene. A subclass may go on editing it as `self.spec`.
        time_limit: Seconds until an episode is truncated.
        control_timestep: Seconds between actions, a multiple of the spec's timestep.
        n_sub_steps: Physics steps between actions, in place of `control_timestep`.
    """

    action_size: int
    observation_bound: float = math.inf
    terminate_on_success: bool = True
    has_batched_policy: bool = False  # whether its policy files take any number of rows, and not just one
    stage: int = -1  # the one that an env starts in
    contact_pairs: Sequence[ContactPair] = ()  # the bodies or geoms that `is_touching` is called with

    def __init__(
        self,
        spec: mujoco.MjSpec,
        *,
        time_limit: float,
        control_timestep: float | None = None,
        n_sub_steps: int | None = None,
    ) -> None:
        disable_async_dispatch()
        self.spec = spec
        timestep = spec.option.timestep
        if control_timestep is not None:
            if n_sub_steps is not None:
                raise InputError("give control_timestep or n_sub_steps, not both")
            ratio = control_timestep / timestep
            if not (0.5 < ratio < math.inf and math.isclose(ratio, round(ratio), rel_tol=1e-6)):
                raise InputError(
                    f"control_timestep {control_timestep} is not a whole number of {timestep} s physics steps"
                )
            n_sub_steps = round(ratio)
        self.n_sub_steps = 1 if n_sub_steps is None else n_sub_steps
        if not (isinstance(self.n_sub_steps, int) and self.n_sub_steps > 0):
            raise InputError(f"n_sub_steps must be a whole number above 0, not {n_sub_steps}")
        if not time_limit > 0:
            raise InputError(f"time_limit must be above 0, not {time_limit}")
        self.control_timestep = round(self.n_sub_steps * timestep, 9)
        self.max_steps = math.ceil(min(time_limit / self.control_timestep, 2**31 - 1) - 1e-6)

    # The episode

    @abstractmethod
    def start(self, key: Array) -> tuple[Sim, Any]:
        """The first physical state and memory of an episode."""

    def remember_sizes(self, now: Moment, sizes: Mapping[str, Array]) -> Any:
        """The first memory, given the full x, y and z lengths that each object and fixture has in this episode."""
        return now.memory

    @abstractmethod
    def act(self, now: Moment, action: Array) -> tuple[Array, Any]:
        """MuJoCo's `ctrl` for an action in [-1, 1], and the memory after it."""

    def remember(self, now: Moment) -> Any:
        """The memory after a step's physics. The functions below see it."""
        return now.memory

    @abstractmethod
    def observe(self, now: Moment) -> Observation:
        """A vector, or a mapping from names to vectors."""

    @abstractmethod
    def reward(self, now: Moment) -> dict[str, Array]:
        """Named terms, whose sum is the reward."""

    @abstractmethod
    def terminate(self, now: Moment) -> Outcome: ...

    def get_stage_outcome(self, now: Moment) -> Outcome:
        """What the env applies: `terminate`, unless an earlier stage has a rule of its own."""
        return self.terminate(now)

    def get_success_conditions(self, now: Moment) -> dict[str, Array]:
        """Whether each named part of the success rule holds. Evaluations count the unmet ones in failed episodes."""
        return {}

    def info(self, now: Moment) -> dict[str, Array]:
        """Further entries for `State.info`."""
        return {}

    def observation_blocks(self) -> dict[str, slice]:
        """Names for the parts of an observation that is one vector."""
        return {"observation": slice(None)}

    def numpy_start(self, rng: np.random.Generator) -> tuple[Sim, Any] | None:
        """For a task whose published starts come from NumPy: single envs and evaluations then use this."""
        return None

    # Training

    @property
    def id(self) -> str:
        """Written into policy files. A policy runs only on a task with the same id."""
        return type(self).__name__

    @property
    def stages(self) -> tuple[str, ...]:
        """The curriculum, in order."""
        return (self.id,)

    @property
    def stage_index(self) -> int:
        """`stage`, counted from the first."""
        return self.stage % len(self.stages)

    def expert(self) -> Expert | None:
        """A jittable controller, from rows of observations and stages to rows of actions."""
        return None

    def observe_privileged(self, now: Moment) -> Array | None:
        """A vector for `get_training_reward` and for an expert of skills, or None if the observation is that vector."""
        return None

    def get_training_reward(self, transition: Transition) -> Array:
        """What PPO trains on."""
        return transition.reward

    def get_features(self) -> Features | None:
        """The networks' input layer. Without one, the trainer standardises the observation."""
        return None

    def get_training_defaults(self, stage: int) -> TrainingDefaults:
        return TrainingDefaults()

    # Randomisation

    def get_scene_config(self) -> SceneConfig:
        return SceneConfig()

    def get_parts(self) -> Parts:
        return Parts()

    def make_variation(self, randomisation: Randomisation) -> Variation:
        return Variation(self.model, randomisation, self.get_parts(), self.get_scene_config())

    def make_disturbances(self, randomisation: Randomisation) -> Disturbances:
        return Disturbances(self.model, self.control_timestep, randomisation)

    # The scene

    @property
    def spec(self) -> mujoco.MjSpec:
        """The editable scene. The models are compiled again if it has changed when they are next used."""
        self._is_spec_exposed = True
        return self._spec

    @spec.setter
    def spec(self, spec: mujoco.MjSpec) -> None:
        self._spec = spec
        self._is_spec_exposed = True

    def complete_spec(self, spec: mujoco.MjSpec) -> mujoco.MjSpec:
        """Return a copy of `spec` with the elements that are generated from it."""
        return spec.copy()

    def _compile_spec(self) -> _CompiledSpec:
        previous: _CompiledSpec | None = vars(self).get("_compiled_spec")
        contact_pairs = tuple(self.contact_pairs)
        if previous and not self._is_spec_exposed and previous.contact_pairs == contact_pairs:
            return previous
        try:
            spec = self.complete_spec(self._spec)
            if contact_pairs:
                add_contact_sensors(spec, contact_pairs)
            visual_model = spec.compile()
            checksum = zlib.crc32(pickle.dumps(visual_model))
            if not previous or checksum != previous.checksum:
                self._compiled_spec = _CompiledSpec(spec, visual_model, physics_model(spec), checksum, contact_pairs)
            if previous and checksum != previous.checksum:
                self._clear_cached_properties()
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"the scene of task {type(self).__name__} does not compile: {error}") from None
        self._is_spec_exposed = False
        return self._compiled_spec

    def _clear_cached_properties(self) -> None:
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)

    @property
    def simulation_spec(self) -> mujoco.MjSpec:
        """`spec` with its generated contact pairs and sensors."""
        return self._compile_spec().spec

    @property
    def visual_model(self) -> mujoco.MjModel:
        return self._compile_spec().visual_model

    @property
    def model(self) -> mujoco.MjModel:
        """What the engines simulate: the scene without its visuals."""
        return self._compile_spec().model

    def rest(self) -> Sim:
        """The model's own pose, to build a start from."""
        return initial_sim(self.model)

    def get_robot(self) -> Robot | None:
        """The robot with a descriptor that the scene was built for, if any."""
        return None

    def get_robot_name(self) -> str:
        robot = self.get_robot()
        return robot.descriptor.id if robot else self._spec.modelname

    def get_rig(self) -> Rig | None:
        """That robot's kinematics, which a policy file stores."""
        return None

    def get_tracked_bodies(self) -> Sequence[str]:
        """The bodies that videos keep in view: the robot first, and its destination last."""
        return ()

    def get_draggable_bodies(self) -> Sequence[str]:
        """The free and mocap bodies that the viewer lets the user move."""
        return ()

    def make_camera(self, size: tuple[int, int] = (640, 480), varied: Varied | None = None) -> Camera:
        return Camera(self.simulation_spec, size, varied, self.get_tracked_bodies())

    def get_marker_geoms(self) -> Sequence[int]:
        """The ids in `visual_model` of the geoms that camera observations leave out. Videos show them."""
        return find_marker_geoms(self.visual_model, self.get_scene_config())

    def make_camera_observer(self, config: CameraConfig, varied: Varied, engine: str) -> CameraObserver:
        return CameraObserver(self.simulation_spec, varied, self.get_marker_geoms(), config, engine)

    # The state, by name

    def get_pose(self, sim: Sim, name: str) -> Pose:
        """Return the position and the wxyz quaternion of a body, site or geom, in the world frame."""
        return Entity(self.visual_model, name).get_pose(sim)

    def get_velocity(self, sim: Sim, name: str) -> Velocity:
        """Return the linear and the angular velocity of a body, site or geom, in the world frame."""
        return Entity(self.visual_model, name).get_velocity(sim)

    def set_pose(self, sim: Sim, name: str, position: Array, quaternion: Array | None = None) -> Sim:
        """Return `sim` with a free or mocap body moved. Without `quaternion`, it keeps its orientation."""
        return Entity(self.visual_model, name).set_pose(sim, position, quaternion)

    def get_sensor(self, sim: Sim, name: str) -> Array:
        """Return the values of a MuJoCo sensor in the spec."""
        valid_names = [sensor.name for sensor in self._spec.sensors]
        if name not in valid_names:
            raise unknown("sensor", name, valid_names or ["none"])
        sensor = self.model.sensor(name)
        return sim.sensordata[sensor.adr[0] : sensor.adr[0] + sensor.dim[0]]

    def is_touching(self, sim: Sim, first: str, second: str) -> Array:
        """Return whether the two parts of one of `contact_pairs` touch. A body includes its descendants."""
        for index, pair in enumerate(self.contact_pairs):
            if set(pair) == {first, second}:
                return (sim.sensordata[get_contact_addresses(self.model, index)] > 0).any()
        raise InputError(f"is_touching needs {(first, second)} in the task's contact_pairs")
