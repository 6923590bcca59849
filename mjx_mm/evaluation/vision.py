"""Measure `VisionController` in simulated rooms. It gets only LeRobot's observation dict."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mjx_mm.evaluation import format_counts, format_success_rate, wilson
from mjx_mm.evaluation.simulated_lekiwi import COMMAND_RATE, SimulatedLeKiwi
from mjx_mm.kernel.rules import SafetyStop
from mjx_mm.lerobot.vision_controller import VisionController
from mjx_mm.perception.detector_format import SHIPPED_DETECTOR
from mjx_mm.policies import SHIPPED_TIDY_POLICIES
from mjx_mm.rendering import props
from mjx_mm.rendering.appearance import Appearance
from mjx_mm.rendering.textures import sample_color
from mjx_mm.robots.robot import load_robot, replace_arm
from mjx_mm.runtime import use_compile_cache
from mjx_mm.tasks.tidy.room import BIN, Room
from mjx_mm.util.processes import map_in_processes

_MAX_SIZE_RATIO = 1.15  # between the objects of a room, which the controller is given one size for
_SIZE_ERROR = 0.03  # the standard deviation of the lengths that it is given, as a fraction, like the next
_COLOR_ERROR = 0.06
_SATURATION_RANGE, _VALUE_RANGE = (0.55, 1.0), (0.45, 1.0)  # of the objects and the bin
_SIMILAR_POST_SHARE = 0.25
_SHADOW_SHARE = 0.25
_SETTLING_DURATION = 0.5  # seconds after the controller ends, at which the success rule is read
_FOLDED_SHOULDER_LIFT = -1.0  # radians, below which a start is the folded pose


@dataclass(frozen=True)
class VisionSetup:
    object_count: int = 1
    has_hardware_errors: bool = False
    seed: int = 0
    image_size: tuple[int, int] = (320, 240)
    commands_per_image: int = 3  # The controller uses at most 10 images a second from each camera.
    policy: Path = SHIPPED_TIDY_POLICIES["lekiwi"]
    detector: Path = SHIPPED_DETECTOR
    arm: Path | None = None


class VisionEpisode(NamedTuple):
    outcome: str  # "success", "false claim", a safety stop, or the controller's status and phase
    duration: float  # simulated seconds
    step_durations: np.ndarray  # the controller's CPU seconds


@dataclass(frozen=True)
class VisionEvaluation:
    episodes: int
    successes: int  # The controller reported success in time, and the task's rule held.
    success_rate: float
    wilson_95: list[float]
    false_claims: int
    median_seconds: float | None  # of the successes
    failure_causes: dict[str, int]
    step_ms: dict[str, float]  # the controller's CPU time

    def __str__(self) -> str:
        lines = [
            format_success_rate(self.successes, self.episodes, self.wilson_95),
            f"false claims  {self.false_claims}",
            *([f"duration      median {self.median_seconds:.1f} s"] if self.median_seconds else []),
            f"failures      {format_counts(self.failure_causes) or 'none'}",
            "step          " + ", ".join(f"{name} {ms:.1f} ms" for name, ms in self.step_ms.items()),
        ]
        return "\n".join(lines)


def check_setup(setup: VisionSetup) -> None:
    """Raise the `InputError` of a bad file or object count, before any process starts."""
    example = {
        "object_color": (255, 0, 0),
        "object_size": 0.035,
        "bin_color": (0, 255, 0),
        "bin_size": (0.2, 0.2, 0.05),
    }
    _make_controller(setup, example)
    if setup.arm:
        replace_arm(setup.arm).spec("reference")


def _make_controller(setup: VisionSetup, description: dict[str, Any]) -> VisionController:
    return VisionController(
        **description, object_count=setup.object_count, policy=setup.policy, detector=setup.detector
    )


@cache
def make_robot(setup: VisionSetup) -> SimulatedLeKiwi:
    """Its textures come from a seed below those of the detector's training."""
    use_compile_cache()
    robot = replace_arm(setup.arm) if setup.arm else load_robot()
    appearance = Appearance(texture_count=96, texture_seed=setup.seed % 2**31, shadow_share=_SHADOW_SHARE)
    room = Room(object_count=setup.object_count)
    return SimulatedLeKiwi(
        robot, room, appearance, setup.has_hardware_errors, setup.image_size, setup.commands_per_image
    )


def prepare_room(robot: SimulatedLeKiwi, setup: VisionSetup, index: int) -> dict[str, Any]:
    """Reset the robot, and return the room as a user would describe it to the controller.

    Under hardware errors, odd indices start from the folded pose.
    """
    rng = np.random.default_rng([setup.seed, index])
    state = robot.env.state
    while True:
        robot.reset(int(rng.integers(2**32)))
        sizes = robot.get_object_sizes()
        is_folded = np.asarray(state.obs)[1] < _FOLDED_SHOULDER_LIFT
        if sizes.max() < _MAX_SIZE_RATIO * sizes.min() and is_folded == (setup.has_hardware_errors and index % 2):
            robot.settle_start()
            break
    object_color = sample_color(rng, _SATURATION_RANGE, _VALUE_RANGE)
    bin_color = props.sample_distinct_color(rng, object_color[None], _SATURATION_RANGE, _VALUE_RANGE)
    config = robot.env.task.get_scene_config()
    colors = dict.fromkeys(config.objects, object_color) | {BIN: bin_color}
    for name in config.fixtures:
        is_similar = rng.uniform() < _SIMILAR_POST_SHARE
        colors[name] = props.sample_similar_color(rng, object_color) if is_similar else sample_color(rng, (0, 0.7))
    robot.set_appearance(rng, colors)

    def perturb(values: np.ndarray, error: float) -> np.ndarray:
        return values * (1 + error * rng.standard_normal(np.shape(values)).clip(-2, 2))

    return {
        "object_color": (255 * perturb(object_color, _COLOR_ERROR)).clip(0, 255),
        "object_size": perturb(sizes.mean(), _SIZE_ERROR),
        "bin_color": (255 * perturb(bin_color, _COLOR_ERROR)).clip(0, 255),
        "bin_size": perturb(state.memory.extra.bin_size, _SIZE_ERROR / 2),
    }


def run_episode(setup: VisionSetup, index: int) -> VisionEpisode:
    robot = make_robot(setup)
    controller = _make_controller(setup, prepare_room(robot, setup, index))
    state = robot.env.state
    step_durations = []
    episode_start = robot.time
    while not (controller.done or state.terminated):
        observation = robot.get_observation()
        start_time = time.thread_time()
        action = controller.step(observation, now=robot.time)
        step_durations.append(time.thread_time() - start_time)
        robot.send_action(action)
    duration = robot.time - episode_start
    for _ in range(round(_SETTLING_DURATION * COMMAND_RATE)):
        robot.send_action(action)

    if controller.status == "success":
        outcome = "success" if state.info["is_success"] else "false claim"
    elif state.terminated:
        outcome = SafetyStop(int(state.info["safety_stop"])).name.lower()
    else:
        outcome = f"{controller.status} ({controller.phase})"
    return VisionEpisode(outcome, duration, np.array(step_durations))


def run_episodes(setup: VisionSetup, episode_count: int) -> Iterator[VisionEpisode]:
    """Yield the episodes in order. They run in parallel, in spawned processes."""
    return map_in_processes(partial(run_episode, setup), range(episode_count))


def summarize_episodes(episodes: Sequence[VisionEpisode]) -> VisionEvaluation:
    outcomes = Counter(episode.outcome for episode in episodes)
    successes = outcomes.pop("success", 0)
    durations = [episode.duration for episode in episodes if episode.outcome == "success"]
    step_durations = 1000 * np.concatenate([episode.step_durations for episode in episodes])
    return VisionEvaluation(
        episodes=len(episodes),
        successes=successes,
        success_rate=successes / len(episodes),
        wilson_95=wilson(successes, len(episodes)),
        false_claims=outcomes["false claim"],
        median_seconds=float(np.median(durations)) if durations else None,
        failure_causes=dict(outcomes.most_common()),
        step_ms={f"p{percent}": float(np.percentile(step_durations, percent)) for percent in (50, 95, 99)},
    )
