"""The built-in LeKiwi: two plates, three omni wheels and an SO-101."""

import mujoco
import numpy as np

from mjx_mm.kernel import frames
from mjx_mm.mjcf import parts, proxies, wheels
from mjx_mm.mjcf.parts import Geom
from mjx_mm.perception.cameras import FRONT_CAMERA
from mjx_mm.robots import so101
from mjx_mm.robots.descriptor import Descriptor

WHEEL_RADIUS, WHEEL_CIRCLE = 0.05, 0.125
WHEEL_DEGREES = (60, 180, 300)  # left, back, right
ARM_MOUNT = (0.0283, 0, 0.0899)
_PLATE_RADIUS, _PLATE_HEIGHTS = 0.108, (0.0295, 0.0865)
_PLATE, _METAL = [0.2, 0.45, 0.8, 1], [0.75, 0.76, 0.78, 1]


def _add_chassis(spec: mujoco.MjSpec, name: str, scene: str) -> mujoco.MjsBody:
    chassis = spec.worldbody.add_body(name=name)
    chassis.add_freejoint(name=name)
    parts.set_inertia(chassis, 1.5, [-0.01, 0, 0.055], [0.19, 0.19, 0.065])
    cylinder, seen = Geom.mjGEOM_CYLINDER, parts.NO_CONTACT
    for height in _PLATE_HEIGHTS:
        chassis.add_geom(type=cylinder, pos=[0, 0, height], size=[_PLATE_RADIUS, 0.0035, 0], rgba=_PLATE, **seen)
    middle = np.mean(_PLATE_HEIGHTS)
    for angle in np.radians(range(30, 390, 60)):
        pos = [0.098 * np.cos(angle), 0.098 * np.sin(angle), middle]
        chassis.add_geom(type=cylinder, pos=pos, size=[0.003, 0.025, 0], rgba=_METAL, **seen)
    parts.add_box(chassis, (-30, -35, 33), (40, 35, 70), rgba=so101.SERVO, **seen)  # battery
    parts.add_box(chassis, (-85, -43, 90), (-28, 43, 112), rgba=[0.25, 0.27, 0.3, 1], **seen)  # computer
    parts.add_box(chassis, (96, -17, 42), (122, 17, 76), rgba=so101.SERVO, **seen)  # camera
    chassis.add_camera(name="front", pos=FRONT_CAMERA.position, quat=FRONT_CAMERA.quaternion, fovy=FRONT_CAMERA.fovy)
    if scene == "fast":
        parts.add_proxy(chassis, f"{proxies.BUMPER}{name}", [0, 0, 0.02], 0.135)
    else:
        size = [_PLATE_RADIUS, 0.032, 0]
        chassis.add_geom(type=cylinder, pos=[0, 0, middle], size=size, group=parts.COLLISION_GROUP, **parts.CHASSIS)
    return chassis


def _add_wheel(chassis: mujoco.MjsBody, name: str, degrees: float, scene: str) -> None:
    """Its axle points at the centre, so that a positive speed turns the base to the left."""
    angle = np.radians(degrees)
    outward, up = np.array([np.cos(angle), np.sin(angle), 0]), np.array([0, 0, WHEEL_RADIUS])
    chassis.add_geom(
        type=Geom.mjGEOM_BOX, pos=0.085 * outward + up, euler=[0, 0, angle], size=[0.02, 0.023, 0.014],
        rgba=so101.SERVO, **parts.NO_CONTACT,
    )  # fmt: skip
    wheel = chassis.add_body(
        name=name, pos=WHEEL_CIRCLE * outward + up, xyaxes=[*np.cross(outward, frames.Z), *frames.Z]
    )
    wheel.add_joint(name=name, axis=[0, 0, 1], armature=so101.ROTOR_INERTIA)
    parts.set_inertia(wheel, 0.08, [0, 0, 0], [0.07, 0.07, 0.03])
    hub = parts.CHASSIS if scene == "reference" else parts.NO_CONTACT
    wheel.add_geom(type=Geom.mjGEOM_CYLINDER, size=[0.038, 0.015, 0], rgba=_METAL, **hub)
    tread = wheel, np.zeros(3), frames.Z
    wheels.add_rollers(*tread, WHEEL_RADIUS, solid=scene == "reference")
    if scene == "fast":
        wheel.mass += wheels.ROLLERS * wheels.ROLLER_MASS
        wheels.add_slider(*tread, frames.Y, WHEEL_RADIUS)


def build(descriptor: Descriptor, scene: str, arm: mujoco.MjSpec | None = None) -> mujoco.MjSpec:
    """The robot alone. `arm` replaces our SO-101 by another model of it, which is left unchanged."""
    spec = parts.new_spec(f"{descriptor.id} {scene}")
    chassis = _add_chassis(spec, descriptor.base_body_name, scene)
    for wheel, degrees in zip(descriptor.wheels, WHEEL_DEGREES, strict=True):
        _add_wheel(chassis, wheel.joint, degrees, scene)
        parts.add_velocity_servo(spec, wheel.joint, 1.0, descriptor.wheel_limit or 0.0, so101.STALL_TORQUE)
    so101.mount_arm(spec, chassis, ARM_MOUNT, descriptor, scene, arm)
    return spec
