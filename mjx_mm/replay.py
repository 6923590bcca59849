"""The Gymnasium env that replays a dataset. Datasets store the name and the arguments of `make_env`: keep both."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from mjx_mm.adapters.gym import GymEnv
from mjx_mm.cli.policy_options import PolicyOptions
from mjx_mm.env.task import Task
from mjx_mm.robots.robot import is_built_in, load_robot


def make_env(
    *,
    task: str,
    stage: str,
    scene: str,
    cameras: Sequence[str],
    size: Sequence[int],
    robot: str | None = None,
    render_mode: str | None = None,
    **paths: str,
) -> gymnasium.Env:
    """The arguments are those of `mjx-mm record`. `paths` may have `source`, `model_path` and `arm`."""
    options: dict[str, Any] = {name: Path(path) for name, path in paths.items()}
    loaded_task = PolicyOptions(task=task, robot=robot, **options).load_task(scene)
    loaded_task.stage = loaded_task.stages.index(stage)
    return GymEnv(loaded_task, "cpu", render_mode=render_mode, cameras=cameras, image_size=size if cameras else None)


def _get_model_sources(subject: PolicyOptions, task: Task) -> dict[str, str]:
    """Absolute paths, and none for the built-in robot, so that a dataset of it replays on any machine."""
    if (robot := task.get_robot()) and robot.files == load_robot().files:
        return {}
    paths = {"model_path": subject.model_path, "arm": subject.arm}
    if source := subject.opened_source:
        paths["source"] = source.path if source.is_archive else source.package
    sources = {name: str(path.resolve()) for name, path in paths.items() if path}
    if subject.robot:
        sources["robot"] = subject.robot if is_built_in(subject.robot) else str(Path(subject.robot).resolve())
    return sources


def make_env_spec(
    subject: PolicyOptions, task: Task, scene: str, cameras: Sequence[str], size: Sequence[int]
) -> EnvSpec:
    """The spec of a call to `make_env` that gives `task`, which `subject` has loaded."""
    description = subject.describe(task, scene)
    arguments = {name: description[name] for name in ("task", "stage", "scene")} | _get_model_sources(subject, task)
    return EnvSpec("mjx_mm/Replay-v0", f"{__name__}:make_env", kwargs={**arguments, "cameras": cameras, "size": size})
