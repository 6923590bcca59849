"""Constraints, which change the plan of whichever skill applies."""

from abc import ABC, abstractmethod

import numpy as np

from mjx_mm.kernel import frames
from mjx_mm.kernel.arrays import blend, join, namespace, norm, ramp
from mjx_mm.kernel.avoidance import Discs, find_detour, get_robot_barriers, limit_twist
from mjx_mm.tasks.scene_reader import SceneReader
from mjx_mm.tasks.skills.controller import Plan
from mjx_mm.tasks.skills.library import Context
from mjx_mm.util.errors import InputError, unknown


class Constraint(ABC):
    def validate(self, scene: SceneReader) -> None:  # noqa: B027
        """Raise an `InputError` if the constraint cannot work in `scene`."""

    @abstractmethod
    def apply(self, context: Context, plan: Plan) -> Plan: ...


class Avoid(Constraint):
    """Drive around the circumcircles of these objects and fixtures, and keep the gripper out of them."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def validate(self, scene: SceneReader) -> None:
        if not (self.names and scene.rig.has_base):
            raise InputError("Avoid needs a mobile base, and the name of at least one object or fixture")
        for name in self.names:
            if name not in scene.config.solids:
                raise unknown("object or fixture", name, scene.config.solids)

    def read_discs(self, context: Context) -> tuple[Discs, Discs]:
        """Return what the base avoids, and what the gripper does."""
        discs = context.scene.read_discs(context.privileged, self.names)
        return discs, discs

    def apply(self, context: Context, plan: Plan) -> Plan:
        controller = context.controller
        footprint = controller.get_footprint()
        discs, hand_discs = self.read_discs(context)
        xp = namespace(plan.twist)
        eef_xy = context.scene.read_eef_position(context.privileged)[..., :2]

        direction = find_detour(discs, footprint, plan.destination, plan.standoff)
        is_detour = ramp(norm(direction - frames.unit(plan.destination)), 0.02, 0.15)
        distance = controller.rig.standoff + xp.maximum(norm(plan.destination) - plan.standoff, 0.05)
        speed = xp.minimum(1, 2 * xp.abs(plan.twist).max(axis=-1, keepdims=True))  # A skill may hold the base still.
        twist = blend(is_detour, plan.twist, speed * controller.get_approach_twist(direction * distance[..., None]))
        horizontal = blend(is_detour, plan.translation[..., :2], controller.grasp_point - eef_xy)

        barriers = get_robot_barriers(discs, hand_discs, footprint, eef_xy)
        return plan._replace(
            twist=limit_twist(twist, barriers, np.any(controller.rig.base_mix, axis=0)),
            translation=join(horizontal[..., 0], horizontal[..., 1], plan.translation[..., 2]),
        )
