"""Script a pick-and-place from Cartesian waypoints, with the base standing still."""

import gymnasium
import numpy as np

from mjx_mm import CONTRACT, motion
from mjx_mm.kernel import frames
from mjx_mm.kernel.action import as_action
from mjx_mm.kernel.observation import decode

SPEED, ACCELERATION, DWELL = 0.06, 0.3, 0.9
CUBE, GOAL, UP = np.array([0.26, -0.05, 0.019]), np.array([0.26, 0.06, 0.019]), np.array([0, 0, 0.11])

env = gymnasium.make("mjx_mm/PickPlace-v2", engine="cpu", nominal_start=True)
env.reset()
task, data = env.unwrapped.task, env.unwrapped.data
data.joint("cube").qpos[:3], data.mocap_pos[0] = CUBE, GOAL
obs, rig = env.step(np.zeros(12))[0], task.rig

beside = np.array([0.008, 0, 0])  # the fixed jaw comes down clear of the cube
grip, drop = CUBE - beside, GOAL - beside
points = np.array([rig.home.pos, grip + UP / 2, grip, grip + UP, drop + UP, drop, drop + UP])
arrivals = motion.arrival_times(points, SPEED, ACCELERATION, DWELL)

for step in range(1, CONTRACT.max_steps):
    time = step * CONTRACT.control_dt
    world, control, _ = decode(rig, obs)
    eef = rig.chain.tip(control.arm_target)
    move = motion.follow_waypoints(time, points, SPEED, ACCELERATION, DWELL) - eef.pos
    turn = frames.cross(frames.rotate(eef.quat, frames.Z), frames.Z) + frames.cross(
        frames.rotate(eef.quat, frames.X), frames.X
    )
    joints = motion.position_first(rig.chain.jacobian(control.arm_target), move, 0.1 * turn)
    opening = motion.gripper_ramp(time - arrivals[1], 0.5, 0.1, DWELL) + motion.gripper_ramp(
        time - arrivals[4], 0, 0.7, DWELL
    )
    gripper = (opening - control.opening) / CONTRACT.action.gripper_speed
    action = as_action(np.zeros(3), joints / rig.arm_speed, gripper) / CONTRACT.control_dt
    obs, _, terminated, truncated, info = env.step(action)
    if terminated or truncated:
        break

print(f"success: {info['is_success']} after {time:.1f} s")
