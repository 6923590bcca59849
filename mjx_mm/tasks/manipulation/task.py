"""The base class of tasks in which a robot acts on the entities of a `SceneConfig`."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjx_mm.engines.sim import Sim
from mjx_mm.env.disturbances import Disturbances
from mjx_mm.env.learning import Features, TrainingDefaults
from mjx_mm.env.task import Moment, Task
from mjx_mm.kernel import action as actions
from mjx_mm.kernel import frames, observation, rules
from mjx_mm.kernel.arrays import Array, norm, put, take
from mjx_mm.kernel.frames import Pose
from mjx_mm.kernel.observation import Latches, World
from mjx_mm.kernel.rig import Footprint, Rig
from mjx_mm.policies.inputs import Expert, Observation, flatten_observation
from mjx_mm.robots.binding import Binding, bind
from mjx_mm.robots.robot import DEFAULT_ROBOT, Robot, load_robot
from mjx_mm.scene import SceneConfig
from mjx_mm.scene.build import build_scene
from mjx_mm.scene.contacts import add_contacts
from mjx_mm.scene.randomisation import Randomisation
from mjx_mm.scene.robot_geometry import measure_footprint
from mjx_mm.scene.starts import sample_poses
from mjx_mm.scene.variation import Parts
from mjx_mm.tasks.base_frame import get_grasp_or_default
from mjx_mm.tasks.manipulation.disturbances import ManipulationDisturbances
from mjx_mm.tasks.manipulation.features import compute_features
from mjx_mm.tasks.scene_reader import SceneReader
from mjx_mm.tasks.skills import Constraint, Skill
from mjx_mm.tasks.skills.controller import Controller
from mjx_mm.tasks.skills.expert import SkillExpert
from mjx_mm.util.contract import CONTRACT, PICK_PLACE
from mjx_mm.util.errors import InputError, unknown


class Memory(NamedTuple):
    control: actions.Control
    latches: Latches
    action_change: Array
    last_navigation_distance: Array
    extra: Any = None  # a subclass's own pytree of arrays


class ManipulationTask(Task):
    """Set `scene_config`, and write `reward` and `terminate`.

    The action is the contract's. The observation is the contract's for `object_name` and `goal_name`, followed by
    the pose of each other entity in the base frame.

    Args:
        robot: A built-in robot's name, or a training package.
        scene: "fast" or "reference".
        time_limit: Seconds until an episode is truncated.
    """

    action_size = CONTRACT.action.size
    scene_config = SceneConfig()
    needs_base = True  # whether a fixed arm is refused
    object_name: str | None = None  # the object that `World.cube` describes; by default the first
    goal_name: str | None = None  # a marker, by default the first, or an entity for the object to rest on or in

    def __init__(
        self,
        robot: Robot | str | os.PathLike[str] = DEFAULT_ROBOT,
        scene: str = "fast",
        *,
        time_limit: float = CONTRACT.max_steps * CONTRACT.control_dt,
    ) -> None:
        self.robot = load_robot(robot)
        if self.needs_base and not self.robot.descriptor.wheels:
            raise InputError(
                f"task {self.get_display_name()} needs a mobile base, and robot {self.robot.descriptor.id!r} is a "
                "fixed arm: use --task tidy, or a task of your own with needs_base = False"
            )
        self.scene = scene
        self.object_name = self.object_name or next(iter(self.scene_config.objects), None)
        self.goal_name = self.goal_name or next(iter(self.scene_config.markers), None)
        if self.object_name not in (None, *self.scene_config.objects):
            raise unknown("object_name", self.object_name, self.scene_config.objects)
        if self.goal_name not in (None, *self.scene_config.entities):
            raise unknown("goal_name", self.goal_name, self.scene_config.entities)
        self._built_settings = self.scene_config, self.object_name, self.goal_name
        spec = build_scene(self.robot, scene, self.scene_config)
        super().__init__(spec, control_timestep=CONTRACT.control_dt, time_limit=time_limit)
        self.rig = self.binding.rig

    def get_display_name(self) -> str:
        """The task's name in error messages."""
        return type(self).__name__

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_measure_once"}

    @cached_property
    def binding(self) -> Binding:
        return bind(self.model, self.robot.descriptor)

    @cached_property
    def scene_reader(self) -> SceneReader:
        return SceneReader(self.rig, self.scene_config, self.object_name, self.goal_name)

    @property
    def footprint(self) -> Footprint:
        return measure_footprint(self.robot)

    @property
    def base_name(self) -> str:
        """The robot's root body."""
        return self.robot.descriptor.base_body_name

    def is_overridden(self, method_name: str, owner: type) -> bool:
        return getattr(type(self), method_name) is not getattr(owner, method_name)

    # The state

    @cached_property
    def _measure_once(self) -> Callable[[Sim], World]:
        return jax.jit(self._measure)  # traced once, however often a step calls it

    def world(self, sim: Sim) -> World:
        """The poses of the base, the EEF, the object (`cube`) and its goal, and the arm's state."""
        return self._measure_once(sim._replace(params=np.zeros(0)))

    def _measure(self, sim: Sim) -> World:
        binding = self.binding
        base = self.get_pose(sim, self.base_name)
        base_velocity = self.get_velocity(sim, self.base_name)
        origin = self.get_pose(sim, "world")
        goal_position = self.get_pose(sim, self.goal_name).pos if self.goal_name else origin.pos
        if self.object_name and self.goal_name:
            goal_position += self.scene_reader.get_destination(self.object_name, self.goal_name).offset * frames.Z
        return World(
            base=base,
            base_linvel=base_velocity.linear,
            base_angvel=base_velocity.angular,
            arm_pos=take(sim.qpos, binding.arm_qpos),
            arm_vel=take(sim.qvel, binding.arm_dof),
            opening=self.rig.opening(sim.qpos[binding.finger_qpos[self.rig.finger_observed]]),
            eef=observation.eef_pose(self.rig, base, take(sim.qpos, binding.arm_qpos)),
            cube=self.get_pose(sim, self.object_name) if self.object_name else origin,
            goal=Pose(goal_position, origin.quat),
        )

    # The episode

    def start(self, key: Array) -> tuple[Sim, Memory]:
        entity_key, heading_key, arm_key = jax.random.split(key, 3)
        heading = jax.random.uniform(heading_key, minval=-np.pi, maxval=np.pi)
        arm = self.jitter_arm(jax.random.uniform(arm_key, (self.rig.arm_size,)))
        return self.start_with_poses(sample_poses(self.scene_config, entity_key, robot=self.robot), heading, arm)

    def jitter_arm(self, fractions: Array) -> Array:
        """Return a start pose of the arm, given a uniform sample from [0, 1] for each joint."""
        rig = self.rig
        arm = rig.arm_default + (2 * fractions - 1) * CONTRACT.starts.arm_jitter * rig.arm_unit
        return jnp.clip(arm, rig.arm_min, rig.arm_max)

    def start_with_poses(
        self, poses: dict[str, Pose], heading: Array | float = 0.0, arm: Array | None = None
    ) -> tuple[Sim, Memory]:
        """A start with the base at the origin and everything at rest. Entities outside `poses` are nominal."""
        sim = self.rest()
        for name, pose in poses.items():
            sim = self.set_pose(sim, name, *pose)
        if self.rig.has_base:
            base_position = self.get_pose(sim, self.base_name).pos
            sim = self.set_pose(sim, self.base_name, base_position, frames.about(frames.Z, heading))
        arm = jnp.asarray(self.rig.arm_default if arm is None else arm, float)
        opening = jnp.asarray(CONTRACT.starts.opening, float)
        qpos = self.binding.set_arm(sim.qpos, arm, opening)
        control = actions.at_rest(arm, opening)
        latches = Latches(lifted=jnp.array(False), settled=jnp.zeros((), jnp.int32))
        return sim._replace(qpos=qpos), Memory(control, latches, control.applied, jnp.zeros(()))

    def _compute_ctrl(self, control: actions.Control) -> Array:
        """Return MuJoCo's `ctrl` for the integrators' state."""
        binding = self.binding
        actuators = np.concatenate([binding.wheel_actuators, binding.arm_actuators, binding.finger_actuators])
        return put(jnp.zeros(self.model.nu), actuators, jnp.concatenate(actions.command(self.rig, control)))

    def act(self, now: Moment, action: Array) -> tuple[Array, Memory]:
        world = self.world(now.sim)
        previous = now.memory.control
        control = actions.integrate(self.rig, previous, action, world.arm_pos)
        return self._compute_ctrl(control), now.memory._replace(
            control=control,
            action_change=control.applied - previous.applied,
            last_navigation_distance=rules.navigation(self.rig, world.base, world.cube.pos).distance,
        )

    def remember(self, now: Moment) -> Memory:
        lifted = now.memory.latches.lifted | rules.is_lifted(self.world(now.sim))
        return now.memory._replace(latches=now.memory.latches._replace(lifted=lifted))

    def observe_contract(self, now: Moment) -> Array:
        """The contract's 92 observations."""
        return observation.observe(self.rig, self.world(now.sim), now.memory.control, now.memory.latches)

    def _observe_scene(self, now: Moment) -> Array:
        base = self.world(now.sim).base
        vectors = [self.observe_contract(now)]
        for name in self.scene_reader.other_names:
            pose = frames.relative(base, self.get_pose(now.sim, name))
            vectors += [pose.pos, frames.canonical(pose.quat)]
        return jnp.concatenate(vectors, dtype=jnp.float32)

    def observe(self, now: Moment) -> Observation:
        return self._observe_scene(now)

    def observe_privileged(self, now: Moment) -> Array | None:
        return self._observe_scene(now) if self.is_overridden("observe", ManipulationTask) else None

    def safety_stop(self, now: Moment) -> Array:
        return rules.safety_stop(self.rig, self.world(now.sim).base, take(now.sim.peak_speed, self.binding.arm_dof))

    def get_object_speed(self, sim: Sim) -> Array:
        return norm(self.get_velocity(sim, str(self.object_name)).linear)

    # Training

    def get_contract_stages(self) -> list[int]:
        """For each stage, the contract's stage of the same name, or else pick-place."""
        return [CONTRACT.stages.index(name) if name in CONTRACT.stages else PICK_PLACE for name in self.stages]

    def make_expert(self, *skills: Skill | Constraint) -> Expert | None:
        """Return an expert that follows `skills` in order, or None if the robot's descriptor has no `grasp`."""
        if not (grasp := self.robot.descriptor.grasp):
            return None
        if self.action_size != CONTRACT.action.size:
            raise InputError(f"skills give {CONTRACT.action.size} actions, and action_size is {self.action_size}")
        controller = Controller(self.rig, grasp, partial(measure_footprint, self.robot))
        return SkillExpert(self.scene_reader, controller, skills, self.get_contract_stages())

    def make_example_moment(self) -> Moment:
        return Moment(*self.start(jax.random.PRNGKey(0)), jnp.int32(0))

    @cached_property
    def _contract_observation_slice(self) -> slice | None:
        """Where the flattened observation contains the contract's, if it does."""
        size = CONTRACT.observation.size

        def observe_both() -> tuple[Array, Array]:
            now = self.make_example_moment()
            observed = jax.tree.map(jnp.atleast_1d, self.observe(now))
            return jnp.asarray(flatten_observation(observed)), self.observe_contract(now)

        observed_size = jax.eval_shape(observe_both)[0].size
        if observed_size <= size:
            return slice(0, size) if observed_size == size else None
        observed, expected = jax.device_get(jax.jit(observe_both)())
        slices = (slice(start, start + size) for start in range(observed_size - size + 1))
        return next((found for found in slices if np.allclose(observed[found], expected, atol=1e-5)), None)

    def get_features(self) -> Features | None:
        if not (inputs := self._contract_observation_slice):
            return None
        grasp = get_grasp_or_default(self.rig, self.robot.descriptor.grasp)
        compute = partial(compute_features, self.rig, grasp, self.scene_reader.is_round(self.object_name))
        if self.action_size != CONTRACT.action.size:
            return Features(inputs, compute)
        return Features(inputs, compute, self.get_action_indices())

    def get_action_indices(self) -> tuple[int, ...]:
        """The contract's actions that have an effect on this robot."""
        first = 0 if self.rig.has_base else actions.ARM.start
        return (*range(first, actions.ARM.start + self.rig.arm_size), self.action_size - 1)

    def get_training_defaults(self, stage: int) -> TrainingDefaults:
        return TrainingDefaults(min_imitation_steps=160_000, imitation_evaluation_interval=80_000)

    # The scene and its randomisation

    def complete_spec(self, spec: mujoco.MjSpec) -> mujoco.MjSpec:
        return add_contacts(spec, self.robot, self.scene)

    def get_scene_config(self) -> SceneConfig:
        if (self.scene_config, self.object_name, self.goal_name) != self._built_settings:
            raise InputError("set scene_config, object_name and goal_name in the class, or before super().__init__")
        return self.scene_config

    def get_parts(self) -> Parts:
        return Parts(
            wheels=list(self.binding.wheel_actuators),
            fingers=list(self.binding.finger_actuators),
            wrist=int(self.model.dof_bodyid[self.binding.arm_dof].max()),
            target=self.object_name,
        )

    def make_disturbances(self, randomisation: Randomisation) -> Disturbances:
        names = [self.object_name] if self.object_name else []
        return ManipulationDisturbances(
            self.model, randomisation, self.binding, self.base_name, self.scene_reader, names
        )

    def get_robot(self) -> Robot:
        return self.robot

    def get_rig(self) -> Rig:
        return self.rig

    def get_draggable_bodies(self) -> Sequence[str]:
        names = self.object_name, self.goal_name
        return [name for name in names if name and name not in self.scene_config.fixtures]

    def get_tracked_bodies(self) -> Sequence[str]:
        names = [name for name in (self.object_name, self.goal_name) if name]
        return [self.base_name, *(names or self.scene_config.entities)]
