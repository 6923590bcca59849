"""The skills that `tidy` adds to `Grasp`."""

from dataclasses import dataclass

import numpy as np

from mjx_mm.kernel.arrays import Array, blend, join, namespace, norm, ramp
from mjx_mm.kernel.avoidance import Discs
from mjx_mm.tasks.base_frame import get_gripper_state
from mjx_mm.tasks.scene_reader import SceneReader
from mjx_mm.tasks.skills import Avoid, Constraint, Context, Decision, Plan, Skill
from mjx_mm.tasks.tidy.reader import NEXT_OBJECT, TidyReader, TidyState
from mjx_mm.util.tidy_contract import TIDY_CONTRACT

_RELEASE_TOLERANCE = 0.014  # metres from the drop point
_EEF_CLEARANCE = 0.032  # metres from the rim up to the EEF, at which the fingertips and a held object pass it
_BIN_INDEX = TIDY_CONTRACT.observation.obstacle_slots  # in `TidyReader.get_discs`


def _get_reader(context: Context) -> TidyReader:
    assert isinstance(context.scene, TidyReader)
    return context.scene


def get_rim_violation(state: TidyState) -> Array:
    """From 0 to 1: the gripper is too low to pass over the rim."""
    return ramp(state.target.eef.pos[..., 2] - state.rim_height, _EEF_CLEARANCE - 0.004, _EEF_CLEARANCE - 0.018)


def get_hand_discs(discs: Discs) -> Discs:
    """The gripper passes over the bin, so only the base avoids it."""
    return discs._replace(costs=discs.costs * (np.arange(discs.costs.shape[-1]) != _BIN_INDEX))


@dataclass(frozen=True)
class Drop(Skill):
    """While the next object is held: lift it above the rim, face the bin, and open the jaws over it."""

    name: str = NEXT_OBJECT

    def validate(self, scene: SceneReader) -> None:
        """`Tidy` has checked the room."""

    def decide(self, context: Context) -> Decision:
        controller, reader = context.controller, _get_reader(context)
        state = reader.read_room(context.privileged)
        target = state.target
        gripper = get_gripper_state(target, controller.grasp)
        xp = namespace(target.rise)

        drop_distance = reader.get_drop_distance(state)
        twist = controller.get_approach_twist(state.room.bin_pos, margin=drop_distance - controller.rig.standoff)
        drop_xy = target.goal_position[..., :2] - target.to_object[..., :2]
        reaching = ramp(target.goal_gap, 0.2, 0.12) if controller.rig.has_base else xp.ones_like(target.rise)
        eef_target = blend(reaching, controller.grasp_point, controller.get_tracking_target(target, drop_xy, 0.09))
        is_airborne = ramp(target.rise, 0.002, 0.015)

        # Jaws that have begun to open go on, though the object shifts.
        tolerance = _RELEASE_TOLERANCE * (1 + 1.5 * xp.maximum(gripper.reopening, 1 - gripper.holding))
        is_high = target.rise > state.rim_height - 0.015
        releasing = xp.maximum(state.is_inside, ramp(target.goal_gap / tolerance, 1.15, 0.85) * is_high)
        horizontal = (eef_target - target.eef.pos[..., :2]) * (is_airborne * (1 - state.is_inside))[..., None]
        vertical = blend(state.is_inside, target.to_goal[..., 2], state.rim_height + 0.06 - target.eef.pos[..., 2])
        plan = Plan(
            twist=twist * (is_airborne * (1 - releasing))[..., None],
            translation=join(horizontal[..., 0], horizontal[..., 1], vertical),
            yaw=xp.zeros_like(vertical),
            opening=blend(releasing, controller.get_squeezing_opening(target), controller.wide_opening),
            destination=state.room.bin_pos,
            standoff=drop_distance,
        )
        return Decision(plan, xp.maximum(gripper.holding, releasing))


@dataclass(frozen=True)
class ClearRim(Constraint):
    """Near the bin, keep the gripper above the rim, and rise before moving on."""

    def apply(self, context: Context, plan: Plan) -> Plan:
        state = _get_reader(context).read_room(context.privileged)
        target = state.target
        xp = namespace(target.rise)
        is_travelling = ramp(norm(target.to_object[..., :2]), 0.06, 0.1)
        is_carrying = get_gripper_state(target, context.controller.grasp).holding * ramp(target.rise, 0.002, 0.015)
        must_be_high = is_travelling * ramp(state.eef_gap, 0.25, 0.15)
        to_clearance = state.rim_height + _EEF_CLEARANCE + 0.008 - target.eef.pos[..., 2]
        vertical = plan.translation[..., 2]
        vertical = blend(must_be_high, vertical, xp.maximum(vertical, to_clearance))
        is_near = ramp(state.eef_gap, 0.12, 0.07)
        progress = 1 - xp.maximum(is_travelling, is_carrying) * is_near * get_rim_violation(state)
        horizontal = plan.translation[..., :2] * progress[..., None]
        return plan._replace(
            twist=plan.twist * progress[..., None], translation=join(horizontal[..., 0], horizontal[..., 1], vertical)
        )


class AvoidRoom(Avoid):
    """Avoid the obstacles and the bin, and prefer to miss the other objects."""

    def validate(self, scene: SceneReader) -> None:
        """It reads the observation's slots, not named entities."""

    def read_discs(self, context: Context) -> tuple[Discs, Discs]:
        reader = _get_reader(context)
        discs = reader.get_discs(reader.read_room(context.privileged))
        return discs, get_hand_discs(discs)
