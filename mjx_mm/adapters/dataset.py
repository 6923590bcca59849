"""Save episodes as a Minari dataset."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from mjx_mm.adapters.gym import spaces
from mjx_mm.env.batched import Env, seed_keys
from mjx_mm.env.state import State
from mjx_mm.env.task import Task
from mjx_mm.evaluation import play
from mjx_mm.policies.inputs import Policy
from mjx_mm.rendering.config import STATE_KEY, CameraConfig, parse_camera_options
from mjx_mm.util import trees
from mjx_mm.util.errors import InputError

BATCH_SIZE = 64  # Episodes that are simulated, and held in memory, at a time.
_MIN_FRAME_SIDE = 32  # Minari does not treat a smaller array as an image.
_SEED_STRIDE = 0x9E3779B1  # Odd, so that a dataset's seeds are distinct; large, so that nearby seeds share no episodes.


def get_episode_seeds(seed: int, first: int, count: int) -> list[int]:
    """The seeds of `count` episodes from index `first`. They are below 2³², where training draws none."""
    return [(seed + index * _SEED_STRIDE) % 2**32 for index in range(first, first + count)]


def reset_with_seeds(env: Env, seeds: Sequence[int]) -> State:
    """Start env i as a Gymnasium env starts on `reset(seed=seeds[i])`."""
    state = env.reset(0)._replace(key=seed_keys(seeds))
    numpy_starts = [start for seed in seeds if (start := env.task.numpy_start(np.random.default_rng(seed)))]
    return env.start_at(state, numpy_starts) if numpy_starts else env.restart(state, np.ones(len(seeds), bool))


def make_camera_config(task: Task, cameras: Sequence[str], size: Sequence[int]) -> CameraConfig | None:
    """Return None without `cameras`. Raise an `InputError` if a dataset of `task` cannot have their frames."""
    config = parse_camera_options(cameras, size if cameras else None)
    if config:
        config.check_model(task.visual_model)
        if min(size) < _MIN_FRAME_SIDE:
            raise InputError(f"Minari needs frames of at least {_MIN_FRAME_SIDE} pixels a side, got {tuple(size)}")
    return config


def _get_row(state: State, action: np.ndarray) -> dict[str, Any]:
    return {
        "obs": state.obs,
        "sim": state.sim,
        "key": state.key,
        "success": state.info["is_success"],
        "actions": action,
        "rewards": state.reward,
        "terminations": state.terminated,
        "truncations": state.truncated,
    }


def _run_episodes(env: Env, policy: Policy, count: int, seed: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each episode's seed and arrays. An array has one row more than there are steps: row 0 is the start."""
    for first in range(0, count, env.num_envs):
        seeds = get_episode_seeds(seed, first, env.num_envs)
        state = reset_with_seeds(env, seeds)
        rows = [_get_row(state, np.zeros((env.num_envs, env.action_size), np.float32))]
        for _, action, state in play(env, policy, state):  # noqa: B020
            rows.append(_get_row(state, action))
        stacked = trees.stack(rows, axis=1)
        for index, step_count in enumerate(np.asarray(state.steps)[: count - first]):
            yield seeds[index], trees.rows(stacked, (index, slice(step_count + 1)))


def get_dataset_id(directory: Path) -> str:
    name = re.sub(r"[^-\w]", "_", directory.resolve().name)
    return name if re.search(r"-v\d+$", name) else f"{name}-v0"


def record_dataset(
    directory: Path,
    env: Env,
    policy: Policy,
    *,
    episodes: int,
    seed: int,
    env_spec: EnvSpec,
    metadata: dict[str, str],
    camera_config: CameraConfig | None,
) -> dict[str, int]:
    """Write a dataset in the empty `directory`, and return the counts of its episodes, steps and successes.

    `env_spec` must make a Gymnasium env that is equivalent to `env`. `metadata` must have Minari's `dataset_id`.
    """
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    observer = None
    if camera_config:  # It renders one episode at a time, since the frames of a whole batch may not fit in memory.
        observer = env.task.make_camera_observer(camera_config, env.episodes.variation.varied, env.engine.name)
    observation_space, action_space = spaces(env.episodes, observer)
    storage = MinariStorage.new(directory / "data", observation_space, action_space, env_spec)
    storage.update_metadata({**metadata, "minari_version": minari.__version__})
    counts = {"episodes": episodes, "steps": 0, "successes": 0}
    with ExitStack() as stack:
        if observer:
            stack.callback(observer.close)
        for episode_seed, rows in _run_episodes(env, policy, episodes, seed):
            observations: Any = rows["obs"]
            if observer:
                observations = {STATE_KEY: observations, **observer.render_images(rows["sim"], rows["key"])}
            steps: Any = {name: rows[name][1:] for name in ("actions", "rewards", "terminations", "truncations")}
            infos = {"is_success": rows["success"]}
            storage.update_episodes([EpisodeBuffer(seed=episode_seed, observations=observations, infos=infos, **steps)])
            counts["steps"] += len(steps["actions"])
            counts["successes"] += int(rows["success"][-1])
    return counts
