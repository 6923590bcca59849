"""A LeKiwi in a `tidy` room that takes and returns LeRobot's dicts, with images from its two cameras."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from mjx_mm.engines.sim import Sim
from mjx_mm.env.single import SingleEnv
from mjx_mm.env.task import Moment
from mjx_mm.kernel import action as actions
from mjx_mm.kernel import tidy
from mjx_mm.kernel.arrays import Array
from mjx_mm.lerobot.controller import POSITION_KEYS, TWIST_UNITS, VELOCITY_KEYS
from mjx_mm.mjcf.parts import Vector
from mjx_mm.perception.cameras import FRONT, WRIST, WRIST_CAMERA
from mjx_mm.rendering.appearance import Appearance, AppearanceSampler, extend_spec
from mjx_mm.rendering.renderer import Renderer
from mjx_mm.rendering.visual_state import VisualState
from mjx_mm.robots.definition import Robot
from mjx_mm.scene.randomisation import HARDWARE_ERRORS, NOMINAL
from mjx_mm.tasks.manipulation.task import Memory
from mjx_mm.tasks.tidy.room import Room
from mjx_mm.tasks.tidy.task import Tidy

COMMAND_RATE = 30  # per second
_IMAGE_LATENCY = 0.067  # seconds, under hardware errors
_MAX_TARGET_CHANGE = 2 * np.pi  # in one step, at an action of 1
_MAX_TWIST = np.array([1.0, 1.0, 8.0])
_SETTLING_COMMAND_COUNT = 9
_TIME_LIMIT = 1e6  # seconds: the controller ends an episode


class _CommandedTidy(Tidy):
    """The action changes the servos' targets at once. The observation is the arm's and the gripper's encoders."""

    terminate_on_success = False

    def act(self, now: Moment, action: Array) -> tuple[Array, Memory]:
        previous = now.memory.control
        control = actions.Control(
            applied=action.at[actions.BASE].multiply(_MAX_TWIST / actions.BASE_SPEED),
            arm_target=previous.arm_target + _MAX_TARGET_CHANGE * action[actions.ARM][: self.rig.arm_size],
            opening=previous.opening + action[-1],
        )
        return self._compute_ctrl(control), now.memory._replace(control=control)

    def observe(self, now: Moment) -> Array:
        world = self.world(now.sim)
        return jnp.append(world.arm_pos, world.opening)


class SimulatedLeKiwi:
    """Joints are in degrees. `env.state` has the truth, on the `reference` scene.

    Args:
        robot: A LeKiwi.
        room: What each episode draws from.
        appearance: The same for the images.
        has_hardware_errors: Whether to apply `HARDWARE_ERRORS`, late images, and the cameras' errors in `appearance`.
        image_size: The width and the height in pixels.
        commands_per_image: How many observations repeat each image.
    """

    def __init__(
        self,
        robot: Robot,
        room: Room,
        appearance: Appearance,
        has_hardware_errors: bool,
        image_size: tuple[int, int],
        commands_per_image: int = 1,
    ) -> None:
        self._task = task = _CommandedTidy(robot, "reference", time_limit=_TIME_LIMIT, room=room)
        # `send_action` itself holds each command for a period.
        self._errors = replace(HARDWARE_ERRORS, command_period=0.0) if has_hardware_errors else NOMINAL
        self.env = SingleEnv(task, "cpu", self._errors)
        if not has_hardware_errors:
            appearance = replace(appearance, camera_angle=0.0, camera_position=0.0, fovy_error=0.0)
        spec = extend_spec(task.simulation_spec, appearance)
        if spec.camera(WRIST) is None:  # Another model of the arm has its own camera, or none.
            mount = {"pos": WRIST_CAMERA.position, "quat": WRIST_CAMERA.quaternion}
            spec.body(robot.descriptor.eef_body_name).add_camera(name=WRIST, fovy=WRIST_CAMERA.fovy, **mount)
        self._visual_state = VisualState(spec, self.env.varied)
        self._sampler = AppearanceSampler(self._visual_state.model, appearance)
        self._renderer = Renderer(self._visual_state.model, image_size, sample_count=0)
        self._views = {name: self._renderer.get_view(name) for name in (FRONT, WRIST)}
        self._commands_per_image = commands_per_image
        latency_steps = round(_IMAGE_LATENCY / task.control_timestep) * has_hardware_errors
        self._recent_states: deque[Sim] = deque(maxlen=latency_steps + 1)
        wheel_joints = task.model.actuator_trnid[task.binding.wheel_actuators, 0]
        self._wheel_dofs = task.model.jnt_dofadr[wheel_joints]

    @property
    def time(self) -> float:
        return int(self.env.state.steps) * self._task.control_timestep

    def reset(self, seed: int) -> None:
        """Draw a room and the robot's errors. `set_appearance` must follow."""
        self.env.reset(seed, np.random.default_rng(seed))
        wheels = self._task.binding.wheel_actuators
        self._wheel_factors = self.env.model.actuator_gainprm[wheels, 0] / self._task.model.actuator_gainprm[wheels, 0]
        self._command_count = 0
        self._recent_states.clear()
        self._record_state()

    def settle_start(self) -> None:
        """Hold still for a moment, with no safety stop: another model of the arm may start in contact with itself."""
        for _ in range(_SETTLING_COMMAND_COUNT):
            self.send_action(dict.fromkeys(VELOCITY_KEYS, 0.0))
            self.env.state.terminated[...] = False

    def get_object_sizes(self) -> np.ndarray:
        """Return the width of each object in the room."""
        privileged = self.env.state.privileged
        assert privileged is not None
        _, _, room = tidy.decode(self._task.rig, privileged[0])
        return room.object_size[room.object_mask, 0]

    def set_appearance(self, rng: np.random.Generator, body_colors: Mapping[str, Vector]) -> None:
        self._appearance = self._sampler.sample(rng, body_colors)
        self._images: dict[str, np.ndarray] = {}

    def _record_state(self) -> None:
        self._recent_states.append(Sim(*map(np.copy, self.env.state.sim)))

    def _render_images(self) -> dict[str, np.ndarray]:
        data = self._visual_state.data
        self._visual_state.set_state(self._recent_states[0])
        self._sampler.hide_overlapped_distractors(self._appearance, data)
        has_shadows = self._appearance.has_shadows
        return {name: self._renderer.render_rgb(data, view, has_shadows) for name, view in self._views.items()}

    def get_observation(self) -> dict[str, Any]:
        """The base's velocity is computed from the wheels' encoders, so it misses their slip and their true radii."""
        *arm, opening = np.asarray(self.env.state.obs).tolist()
        wheel_speeds = self.env.state.sim.qvel[self._wheel_dofs] / self._wheel_factors
        if step := self._errors.wheel_speed_step:
            wheel_speeds = step * np.round(wheel_speeds / step)
        vx, vy, yaw_rate = np.linalg.solve(self._task.rig.base_mix, wheel_speeds).tolist()
        values = [*map(math.degrees, arm), 100 * opening, vx, vy, math.degrees(yaw_rate)]
        if not self._images or self._command_count % self._commands_per_image == 0:
            self._images = self._render_images()
        return dict(zip(POSITION_KEYS + VELOCITY_KEYS, values, strict=True)) | self._images

    def send_action(self, action: Mapping[str, float]) -> None:
        """Simulate one period of LeRobot's loop, or until a safety stop."""
        control = self.env.state.memory.control
        twist = np.array([action[key] for key in VELOCITY_KEYS]) * TWIST_UNITS
        self._command_count += 1
        while self.time < self._command_count / COMMAND_RATE - 1e-6 and not self.env.state.terminated:
            arm_change, opening_change = np.zeros(len(control.arm_target)), np.zeros(())
            if POSITION_KEYS[0] in action:
                *arm, gripper = (action[key] for key in POSITION_KEYS)
                arm_change = (np.radians(arm) - control.arm_target) / _MAX_TARGET_CHANGE
                opening_change = np.array(gripper / 100 - control.opening)
            self.env.step(actions.as_action(twist / _MAX_TWIST, arm_change, opening_change))
            self._record_state()
