"""Time `VisionController.step` on one core, with two new 640x480 images: `python -m benchmarks.vision_step`."""

import os

import numpy as np
import tyro

from mjx_mm.evaluation.vision import VisionSetup, run_episode


def main(episodes: int = 3) -> None:
    """Print the CPU time of the controller's steps.

    Args:
        episodes: Of one object, under hardware errors.
    """
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    setup = VisionSetup(has_hardware_errors=True, image_size=(640, 480), commands_per_image=1)
    results = [run_episode(setup, index) for index in range(episodes)]
    milliseconds = 1000 * np.concatenate([result.step_durations for result in results])
    percentiles = ", ".join(f"p{percent} {np.percentile(milliseconds, percent):.1f}" for percent in (50, 95, 99, 100))
    print(f"{len(milliseconds)} steps, in ms: mean {milliseconds.mean():.1f}, {percentiles}")
    print("Outcomes: " + ", ".join(result.outcome for result in results))


if __name__ == "__main__":
    tyro.cli(main)
