"""`mjx_mm.make`"""

from collections.abc import Sequence
from typing import Any

from mjx_mm.env.batched import Env
from mjx_mm.env.camera_env import make_batched_env
from mjx_mm.env.task import Task
from mjx_mm.mjcf.solver import DEFAULT_SOLVER, SolverConfig
from mjx_mm.rendering.appearance import Appearance
from mjx_mm.rendering.config import ImageSize, parse_camera_options
from mjx_mm.scene.randomisation import NOMINAL, Randomisation
from mjx_mm.tasks import load_task


def make(
    task: str | Task = "pick-place",
    *,
    robot: Any = None,
    num_envs: int = 1,
    engine: str = "auto",
    scene: str | None = None,
    randomisation: Randomisation = NOMINAL,
    auto_reset: bool = True,
    solver: SolverConfig = DEFAULT_SOLVER,
    cameras: Sequence[str] = (),
    image_size: ImageSize | None = None,
    depth: bool = False,
    segmentation: bool = False,
    appearance: Appearance | None = None,
    **task_options: Any,
) -> Env:
    """A batched env of a built-in task, of `module:Name`, or of a `Task` object.

    With `cameras`, an observation is a dict of the task's own under "state", and of uint8 RGB under each camera's name.

    Args:
        cameras: The names of cameras in the scene.
        image_size: Their width and height, or one integer for both. The default is 64.
        depth: Add "NAME_depth", in metres along the optical axis.
        segmentation: Add "NAME_segmentation", whose ids `Env.get_segmentation_names` names.
        appearance: Randomise the textures, lights, colors, distractors and cameras in each episode.
    """
    camera_config = parse_camera_options(cameras, image_size, depth, segmentation, appearance)
    loaded_task = load_task(task, robot=robot, scene=scene, **task_options)
    return make_batched_env(loaded_task, camera_config, num_envs, engine, randomisation, auto_reset, solver)
