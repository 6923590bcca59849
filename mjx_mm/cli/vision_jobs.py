"""The output of `mjx-mm eval --vision`."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from mjx_mm.evaluation.vision import VisionSetup, check_setup, run_episodes, summarize_episodes
from mjx_mm.lerobot.vision_controller import SECONDS_PER_OBJECT
from mjx_mm.util.shell import require_range
from mjx_mm.util.tidy_contract import TIDY_CONTRACT


def evaluate_jobs(object_counts: Sequence[int], episode_count: int, **options: Any) -> dict[str, Any]:
    """Print and return a result for each object count. `options` are the other fields of `VisionSetup`."""
    for object_count in object_counts:
        require_range("--object-counts", object_count, 1, TIDY_CONTRACT.observation.object_slots)
    check_setup(VisionSetup(**options))
    reports = {}
    for object_count in dict.fromkeys(object_counts):
        setup = VisionSetup(object_count, **options)
        name = f"{object_count} object{'s' * (object_count > 1)}"
        errors = "with" if setup.has_hardware_errors else "without"
        print(f"{name} within {SECONDS_PER_OBJECT * object_count:g} s, from the cameras, {errors} hardware errors")
        print(f"policy {setup.policy}, detector {setup.detector}, arm {setup.arm or 'built-in'}", flush=True)
        episodes = []
        for index, episode in enumerate(run_episodes(setup, episode_count)):
            episodes.append(episode)
            print(f"room {index}: {episode.outcome} after {episode.duration:.0f} s", file=sys.stderr, flush=True)
        result = summarize_episodes(episodes)
        print(result, flush=True)
        reports[name] = asdict(setup) | asdict(result)
    return reports
