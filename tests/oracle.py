"""The contract, worked out a second time: one case at a time, in float64, with SciPy's rotations."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

DT = 0.02


def rotation(quat):
    return Rotation.from_quat(quat, scalar_first=True)


def quat(turn):
    return turn.as_quat(canonical=True, scalar_first=True)


def clip(value, low, high):
    return max(low, min(high, value))


def act(robot, case):
    action, last = [clip(a, -1, 1) for a in case["action"]], case["last_action"]
    twist = []
    for i, (speed, acceleration) in enumerate([(0.2, 0.6), (0.2, 0.6), (0.8, 2.4)]):
        twist.append(last[i] * speed + clip((action[i] - last[i]) * speed, -acceleration * DT, acceleration * DT))
    wheels = np.array(robot["baseMix"]) @ twist
    scale = min(1, robot["wheelLimit"] / max(1e-12, *abs(wheels)))
    applied = [twist[0] * scale / 0.2, twist[1] * scale / 0.2, twist[2] * scale / 0.8, *[0.0] * 8, action[11]]
    targets, arm = [], []
    for i, joint in enumerate(robot["armJoints"]):
        unit, q = 0.2 if joint["slide"] else 1, case["arm_pos"][i]
        speed, applied[3 + i] = action[3 + i] * min(joint["velocityLimit"], 0.5 * unit), action[3 + i]
        target = clip(case["arm_target"][i] + speed * DT, q - 0.15 * unit, q + 0.15 * unit)
        targets.append(clip(target, joint["min"], joint["max"]))
        arm.append(targets[-1] if joint["mode"] == "position" else speed)
    opening = clip(case["opening_target"] + action[11] * 0.5 * DT, 0, 1)
    fingers = [g["closed"] + opening * (g["open"] - g["closed"]) for g in robot["gripperActuators"]]
    return applied, targets, opening, [*wheels * scale, *arm, *fingers]


def judge(robot, case):
    """The lifted latch, the settle count, the safety stop, and how far off navigation is."""
    base, eef, cube, goal = (np.array(case[name][:3]) for name in ("base", "eef", "cube", "goal"))
    lifted = case["lifted"] or (cube[2] - 0.019 >= 0.08 and math.dist(eef, cube) < 0.09 and case["opening"] < 0.4)
    matrix = rotation(case["base"][3:]).as_matrix()
    side = math.atan2(matrix[1, 0], matrix[0, 0]) + robot["facing"]
    heading = abs(math.remainder(math.atan2(cube[1] - base[1], cube[0] - base[0]) - side, math.tau))
    distance = abs(math.dist(base[:2], cube[:2]) - robot["standoff"])
    holds = [
        distance < 0.04 and heading < 0.15 and math.hypot(*case["base_linvel"]) < 0.05,
        math.dist(eef, cube + np.array([0, 0, 0.05])) < 0.02,
        lifted
        and math.dist(cube, goal) < 0.04
        and case["cube_speed"] < 0.05
        and case["opening"] > 0.65
        and math.dist(eef, cube) > 0.09,
    ][case["stage"]]
    speeding = any(v > (0.6 if j["slide"] else 3) for v, j in zip(case["peak_speed"], robot["armJoints"], strict=True))
    stop = 1 if speeding else 2 if matrix[2, 2] < 0.5**0.5 else 3 if max(abs(base[:2])) > 2 else 0
    return bool(lifted), case["settled"] + 1 if holds else 0, stop, distance, heading


def observe(robot, case, applied, targets, opening, lifted, settled):
    obs = np.zeros(92)
    for at, name in (0, "base"), (38, "eef"), (59, "goal"):
        obs[at : at + 7] = [*np.divide(case[name][:3], 2), *quat(rotation(case[name][3:]))]
    for at, name in (45, "eef"), (52, "goal"):
        back = rotation(case[name][3:]).inv()
        obs[at : at + 3] = back.apply(np.subtract(case["cube"][:3], case[name][:3])) / 2
        obs[at + 3 : at + 7] = quat(back * rotation(case["cube"][3:]))
    obs[7:10], obs[10:13] = np.divide(case["base_linvel"], 2), np.divide(case["base_angvel"], 4)
    for i, joint in enumerate(robot["armJoints"]):
        obs[13 + i], target = (
            2 * (q - joint["min"]) / (joint["max"] - joint["min"]) - 1 for q in (case["arm_pos"][i], targets[i])
        )
        obs[21 + i], obs[29 + i], obs[83 + i] = case["arm_vel"][i] / 4, 1, target if joint["mode"] == "position" else 0
    obs[37], obs[66], obs[67], obs[68:80], obs[91] = (
        2 * case["opening"] - 1,
        lifted,
        settled / 10,
        applied,
        2 * opening - 1,
    )
    return obs.clip(-1, 1).tolist()


def expected(robot, case):
    applied, targets, opening, ctrl = act(robot, case)
    lifted, settled, stop, distance, heading = judge(robot, case)
    success, stage, cube = settled >= 10 and not stop, case["stage"], case["cube"][:3]
    speeds = [v / (0.2 if j["slide"] else 1) for v, j in zip(case["arm_vel"], robot["armJoints"], strict=True)]
    reward = 20 * success - 0.002 * math.dist(applied, case["last_action"]) ** 2 - 0.01 * DT * math.hypot(*speeds) ** 2
    if stage == 0:
        reward += 2 * (case["last_navigation_distance"] - distance) - DT * (0.1 * distance + 0.05 * heading)
    else:
        reward += DT * 0.1 * math.exp(-8 * math.dist(case["eef"][:3], cube))
    if stage == 2:
        reward += DT * 0.3 * clip((cube[2] - 0.019) / 0.08, 0, 1) + lifted * DT * 0.5 * math.exp(
            -4 * math.dist(cube, case["goal"][:3])
        )
    obs = observe(robot, case, applied, targets, opening, lifted, settled)
    return {"ctrl": ctrl, "observation": obs, "reward": reward, "success": success, "safety_stop": stop}
