"""Pick-place through `LeKiwiBridge` under every hardware error: `python -m benchmarks.bridge [POLICY] --arm so101.xml`.

The robot is plain MuJoCo, and its errors share no code with `Randomisation`. Backlash is a second joint on each link.
"""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import tyro

from mjx_mm import LeKiwiBridge, MobileTask
from mjx_mm.lerobot.controller import POSITION_KEYS, VELOCITY_KEYS
from mjx_mm.policies import SHIPPED_POLICY
from mjx_mm.robots.robot import load_robot, replace_arm
from mjx_mm.util.contract import CONTRACT
from mjx_mm.util.threads import cores

_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
_WHEELS = ("left_wheel", "back_wheel", "right_wheel")
_DEFAULT_POSE = (0, 0, 0.45, 1.12, 0, 0.785)
_FOLDED_POSE = (0, -1.72, 1.66, 1.2, 0, -0.14)
_TICK = 2 * np.pi / 4096
_STIFFNESS = 17.8  # N·m/rad
_PHYSICS_STEP_COUNT = 17  # in a period of 34 ms


@cache
def _build_model(arm: Path | None) -> mujoco.MjModel:
    spec = MobileTask(replace_arm(arm) if arm else load_robot(), "reference").simulation_spec.copy()
    for name in _JOINTS:
        joint = spec.joint(name)
        backlash = joint.parent.add_joint(name=f"{name}_backlash", axis=joint.axis, pos=joint.pos)
        backlash.range = np.radians([-0.5, 0.5])
        backlash.damping[0], backlash.armature, backlash.frictionloss = 0.01, 0.01, 0
        backlash.solref_limit = [0.005, 1]
        spec.actuator(name).set_to_position(kp=_STIFFNESS, kv=0)
    spec.compiler.discardvisual = True
    return spec.compile()


class ImpreciseLeKiwi:
    """It speaks LeRobot's dicts, in degrees. Odd seeds start from the folded pose."""

    def __init__(self, seed: int, arm: Path | None = None) -> None:
        rng = np.random.default_rng(seed)
        self.model = _build_model(arm)
        self.data = data = mujoco.MjData(self.model)
        self._base_mix = np.array(load_robot().descriptor.base_mix)
        self._zeros = np.append(rng.normal(0, np.radians(2), 5), 0)
        self._wheel_factors = rng.uniform(0.97, 1.03, 3)
        self._gripper_range = self.model.joint("gripper").range
        self._pending_action: dict[str, float] | None = None

        heading, cube_yaw, cube_bearing, goal_bearing = rng.uniform(-np.pi, np.pi, 4)
        cube = rng.uniform(*CONTRACT.starts.cube_distance) * np.array([np.cos(cube_bearing), np.sin(cube_bearing)])
        offset = rng.uniform(*CONTRACT.starts.goal_distance) * np.array([np.cos(goal_bearing), np.sin(goal_bearing)])
        self.goal = np.append(cube + offset, CONTRACT.scene.spawn_height)
        data.joint("cube").qpos[:2] = cube
        for name, yaw in ("chassis", heading), ("cube", cube_yaw):
            data.joint(name).qpos[3:] = [np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]
        for name, position in zip(_JOINTS, (_FOLDED_POSE if seed % 2 else _DEFAULT_POSE) + self._zeros, strict=True):
            data.joint(name).qpos = data.actuator(name).ctrl = np.clip(position, *self.model.joint(name).range)
        mujoco.mj_step(self.model, data, 250)

    def get_observation(self) -> dict[str, float]:
        positions = np.array([self.data.joint(name).qpos[0] for name in _JOINTS]) - self._zeros
        *arm, gripper = _TICK * np.round(positions / _TICK)
        speeds = np.array([self.data.joint(name).qvel[0] for name in _WHEELS]) / self._wheel_factors
        vx, vy, wz = np.linalg.solve(self._base_mix, 50 * _TICK * np.round(speeds / (50 * _TICK)))
        values = [*np.degrees(arm), np.interp(gripper, self._gripper_range, [0, 100]), vx, vy, np.degrees(wz)]
        return dict(zip(POSITION_KEYS + VELOCITY_KEYS, values, strict=True))

    def get_tracked_poses(self) -> dict[str, Any]:
        base, cube = (np.split(self.data.joint(name).qpos.copy(), [3]) for name in ("chassis", "cube"))
        return {"base": base, "cube": cube, "goal": self.goal, "measured_at": self.data.time}

    def send_action(self, action: dict[str, float]) -> None:
        """Simulate one period. The motors get each action one period late."""
        due_action, self._pending_action = self._pending_action, action
        if due_action:
            *arm, gripper = (due_action[key] for key in POSITION_KEYS)
            targets = np.append(np.radians(arm), np.interp(gripper, [0, 100], self._gripper_range)) + self._zeros
            twist = np.array([due_action[key] for key in VELOCITY_KEYS]) * [1, 1, np.pi / 180]
            commands = [*targets, *(self._base_mix @ twist * self._wheel_factors)]
            for name, command in zip(_JOINTS + _WHEELS, commands, strict=True):
                self.data.actuator(name).ctrl = command
        mujoco.mj_step(self.model, self.data, _PHYSICS_STEP_COUNT)


def run_episode(policy: Path, arm: Path | None, seed: int) -> str:
    """Return "success" only if the bridge reports it and the cube is at the goal, and otherwise the cause."""
    robot = ImpreciseLeKiwi(seed, arm)
    bridge = LeKiwiBridge(policy, use_degrees=True)
    while not bridge.done:
        robot.send_action(bridge.step(robot.get_observation(), **robot.get_tracked_poses(), now=robot.data.time))
    is_placed = np.linalg.norm(robot.data.joint("cube").qpos[:3] - robot.goal) < CONTRACT.place.distance
    return bridge.status if is_placed or bridge.status != "success" else "false success"


def main(policy: Path = SHIPPED_POLICY, /, arm: Path | None = None, episodes: int = 200, first_seed: int = 0) -> None:
    """Print how many episodes end in each way.

    Args:
        policy: A policy file, or a run's directory.
        arm: Another MJCF model of the SO-101.
        episodes: One for each seed.
        first_seed: Of the starts and the errors.
    """
    with ProcessPoolExecutor(cores()) as pool:
        statuses = Counter(pool.map(partial(run_episode, policy, arm), range(first_seed, first_seed + episodes)))
    print("; ".join(f"{status} in {count}/{episodes}" for status, count in statuses.most_common()))


if __name__ == "__main__":
    tyro.cli(main)
