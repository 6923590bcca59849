"""An SO-101 arm made of primitives. Frames, joint names, signs and zeros follow the published arm."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mjx_mm.kernel.arrays import put
from mjx_mm.kernel.rig import Rig
from mjx_mm.mjcf import parts, physics, proxies
from mjx_mm.mjcf.parts import Geom
from mjx_mm.perception.cameras import WRIST_CAMERA
from mjx_mm.robots.descriptor import Descriptor

STALL_TORQUE = 2.94  # N·m, of the STS3215 servo
ROTOR_INERTIA = 0.028  # kg·m², seen through the gearbox
PRINT, SERVO = [0.98, 0.72, 0.1, 1], [0.12, 0.12, 0.13, 1]
FOLDED_OPENING = 0.02  # of the gripper's travel, in LeRobot's rest pose
FOLDED_JITTER = np.array([0.15, 0.03, 0.03, 0.15, 0.15])  # radians by which owners' rest poses differ, as an estimate
_FOLDED_POSE = np.array([0.0, -1.71, 1.66, 1.15, 0.0])
_TABLE_WRIST_FLEX = 0.75  # replaces that of the folded pose, so that the gripper stays above a table
_TABLE_MOUNT = (0, 0, 0.002)  # The printed base reaches 2 mm below its frame.
_KP, _KV, _CLOSING_TORQUE = 60.0, 1.5, 1.0

Corners = tuple[Sequence[float], Sequence[float]]  # of a box, in millimetres


class _Link(NamedTuple):
    name: str
    pos: Sequence[float]
    quat: Sequence[float]
    joint: str | None
    limits: Sequence[float]
    mass: float
    centre_mm: Sequence[float]
    printed: list[Corners]
    servo: Corners | None  # the one that drives the next link


# fmt: off
_LINKS = [
    _Link("base", (0, 0, 0), (1, 0, 0, 0), None, (), 0.147, (14, 0, 33),
          [((-22, -55, -2), (62, 55, 10)), ((-28, -24, 10), (20, 24, 68))], ((4, -12, 24), (49, 12, 62))),
    _Link("shoulder", (0.0388353, 0, 0.0624), (0, 0, -1, 0), "shoulder_pan", (-1.91986, 1.91986), 0.1, (-31, 0, -25),
          [((-50, -24, -36), (12, 24, -8)), ((-48, -22, -8), (-20, 22, 44))], ((-43, -20, -65), (-18, 20, -19))),
    _Link("upper_arm", (-0.0303992, -0.0182778, -0.0542), (1, -1, -1, -1), "shoulder_lift", (-1.74533, 1.74533),
          0.103, (-90, -8, 18),
          [((-126, -12, -13), (12, 12, -4)), ((-126, -12, 41), (12, 12, 50)), ((-100, -12, -4), (-36, 12, 41))],
          ((-125, -38, -2), (-100, 7, 38))),
    _Link("lower_arm", (-0.11257, -0.028, 0), (1, 0, 0, 1), "elbow_flex", (-1.69, 1.69), 0.104, (-98, 3, 18),
          [((-118, -12, -12), (12, 12, -3)), ((-118, -12, 40), (12, 12, 51)), ((-100, -12, -3), (-40, 12, 40))],
          ((-145, -7, -2), (-100, 18, 38))),
    _Link("wrist", (-0.1349, 0.0052, 0), (1, 0, 0, -1), "wrist_flex", (-1.65806, 1.65806), 0.079, (0, -39, 28),
          [((-14, -40, -9), (14, 12, -3)), ((-14, -40, 40), (14, 12, 52)), ((-17, -40, -3), (15, -20, 40))],
          ((-12, -61, 6), (12, -23, 51))),
    _Link("gripper", (0, -0.0611, 0.0181), (0.0172091, -0.0172091, 0.706897, 0.706897), "wrist_roll",
          (-2.74385, 2.74385), 0.099, (0, 5, -27),
          [((-35, -24, -10), (28, 24, 0)), ((-35, -17, -40), (-15, 17, -10)), ((-33, -14, -62), (-14, 14, -40)),
           ((-26, -10, -80), (-12, 10, -62)), ((-19, -7, -94), (-10, 7, -80)), ((-15, -5, -104), (-8, 5, -94))],
          ((-15, -19, -36), (30, 19, -10))),
    _Link("moving_jaw_so101_v1", (0.0202, 0.0188, -0.0234), (1, 1, 0, 0), "gripper", (-0.17453, 1.74533),
          0.012, (-2, -30, 19),
          [((-10, -23, -5), (10, 10, 43)), ((-7, -45, 7), (8, -23, 31)), ((-8, -61, 10), (5, -45, 28)),
           ((-10.3, -72, 12), (1, -61, 26)), ((-12.3, -82, 14), (-4, -72, 24))], None),
]
# Spheres that stand for each jaw on `fast`, as centre and radius in millimetres: the tip first.
_PADS: dict[str, list[tuple[Sequence[float], float]]] = {
    "gripper": [((-12, 3, -100), 4), ((-12, -3, -100), 4), ((-14, 0, -89), 5), ((-21, 0, -68), 9)],
    "moving_jaw_so101_v1": [((-8.3, -78, 21.8), 4), ((-8.3, -78, 15.8), 4), ((-5.3, -66, 18.8), 5),
                            ((1, -46, 18.8), 8)],
}
# fmt: on


def _add_shape(body: mujoco.MjsBody, link: _Link, solid: bool) -> None:
    contact: dict[str, Any] = dict(parts.LINK if solid else parts.NO_CONTACT)
    if solid and link.name in _PADS:
        contact |= parts.FINGER
    for low, high in link.printed:
        parts.add_box(body, low, high, rgba=PRINT, **contact)
    if link.servo:
        parts.add_box(body, *link.servo, rgba=SERVO, **contact)
    if link.name == "gripper":
        parts.add_box(body, (-17, 17, -33), (13, 46, -27), rgba=PRINT, **contact)
        camera = {"pos": [-0.001, 0.06, -0.04], "euler": [-0.55, 0, 0]}
        body.add_geom(type=Geom.mjGEOM_BOX, size=[0.019, 0.019, 0.003], rgba=SERVO, **camera, **contact)
        body.add_camera(name="wrist", pos=WRIST_CAMERA.position, quat=WRIST_CAMERA.quaternion, fovy=WRIST_CAMERA.fovy)
        body.add_site(name="gripperframe", pos=[0.012, -0.000218, -0.098127], quat=[1, 0, 1, 0], group=3)


def add_arm(spec: mujoco.MjSpec, parent: mujoco.MjsBody, pos: Sequence[float], scene: str) -> None:
    """Mount the arm and its six servos on `parent`."""
    body = parent
    for link in _LINKS:
        body = body.add_body(name=link.name, pos=link.pos if link.joint else pos, quat=link.quat)
        corners = np.reshape(link.printed, (-1, 3)) / 1000
        parts.set_inertia(body, link.mass, np.divide(link.centre_mm, 1000), np.ptp(corners, axis=0))
        _add_shape(body, link, solid=scene == "reference")
        if link.joint:
            jaw = link.joint == "gripper"
            body.add_joint(
                name=link.joint, axis=[0, 0, 1], range=link.limits, armature=ROTOR_INERTIA, damping=0.6,
                frictionloss=0.05 if scene == "reference" else 0,
            )  # fmt: skip
            force = [-_CLOSING_TORQUE if jaw else -STALL_TORQUE, STALL_TORQUE]
            parts.add_position_servo(spec, link.joint, _KP / 2 if jaw else _KP, 0 if jaw else _KV, link.limits, force)
        if scene == "fast":
            for i, (centre, radius) in enumerate(_PADS.get(link.name, [])):
                name = f"{proxies.PAD if i else proxies.TIP}{link.name}_{i}"
                parts.add_proxy(body, name, np.divide(centre, 1000), radius / 1000)


def build(descriptor: Descriptor, scene: str, arm: mujoco.MjSpec | None = None) -> mujoco.MjSpec:
    """The arm alone, fixed at the origin. `arm` replaces ours by another model of it."""
    spec = parts.new_spec(f"{descriptor.id} {scene}")
    mount_arm(spec, spec.worldbody.add_body(name=descriptor.base_body_name), _TABLE_MOUNT, descriptor, scene, arm)
    return spec


def mount_arm(
    spec: mujoco.MjSpec,
    parent: mujoco.MjsBody,
    pos: Sequence[float],
    descriptor: Descriptor,
    scene: str,
    arm: mujoco.MjSpec | None,
) -> None:
    """Complete a robot's spec with our arm, or with `arm`, whose bodies and actuators are left unchanged."""
    if arm is None:
        add_arm(spec, parent, pos, scene)
    else:
        for each in spec, arm:  # the scene has one set of options, and MuJoCo warns if these differ
            physics.set_physics(each, physics.TIMESTEP[scene])
        with parts.quiet():  # that a model attached under its own names may not save
            parent.add_frame(pos=pos).attach_body(arm.worldbody.first_body(), "", "")
    spec.body(descriptor.eef_body_name).add_site(name=descriptor.eef_site_name, pos=descriptor.eef_offset, group=3)
    physics.configure_robot(spec, scene)


def get_folded_pose(rig: Rig) -> np.ndarray | None:
    """Return LeRobot's rest pose, or None unless the arm has the SO-101's links and joint ranges."""
    links = [link for link in _LINKS if link.joint][: len(_FOLDED_POSE)]
    if len(rig.chain.index) != len(links) or rig.arm_size != len(links):
        return None
    lengths = np.linalg.norm([link.pos for link in links[1:]], axis=1)
    has_same_links = np.allclose(np.linalg.norm(rig.chain.pos[1:-1], axis=1), lengths, atol=0.002)
    limits = np.array([link.limits for link in links])
    has_same_ranges = np.allclose(np.column_stack([rig.arm_min, rig.arm_max]), limits, atol=0.12)
    if not (has_same_links and has_same_ranges):
        return None
    return _FOLDED_POSE if rig.has_base else put(_FOLDED_POSE, 3, np.array(_TABLE_WRIST_FLEX))
