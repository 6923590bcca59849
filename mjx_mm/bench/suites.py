"""The benchmarks. Each yields a title and its contenders, ours first."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import jax
import numpy as np

from mjx_mm.adapters.gym import GymEnv
from mjx_mm.adapters.gym_vector import GymVectorEnv
from mjx_mm.bench import peers
from mjx_mm.bench.rendering import compare_renderers
from mjx_mm.bench.timing import BenchmarkFunction, Trajectory, make_replay_function, record_trajectory
from mjx_mm.engines.profiler import unprofiled
from mjx_mm.env.batched import Env
from mjx_mm.env.task import Task
from mjx_mm.mjcf.physics import SCENES
from mjx_mm.policies.baselines import baseline
from mjx_mm.policies.inputs import Policy
from mjx_mm.scene.randomisation import NOMINAL, TRAINING, Randomisation
from mjx_mm.tasks.applicability import restrict_randomisation
from mjx_mm.tasks.pick_place.task import MobileTask
from mjx_mm.tasks.so101_reach import SO101Reach
from mjx_mm.tasks.tidy.room import Room
from mjx_mm.tasks.tidy.task import Tidy
from mjx_mm.util.threads import cores

Comparisons = Iterator[tuple[str, dict[str, BenchmarkFunction]]]


def _ours(task: Task, trajectory: Trajectory, engine: str, randomisation: Randomisation = NOMINAL) -> BenchmarkFunction:
    env = Env(task, len(trajectory.actions), engine, randomisation)
    start = env.restart(trajectory.state, np.zeros(env.num_envs, bool))
    return make_replay_function(env.step, start, trajectory.actions)


def cpu(robot: str, sizes: tuple[int, ...]) -> Comparisons:
    fast, reference = (MobileTask(robot, scene) for scene in SCENES)
    trajectory, reference_trajectory = record_trajectory(fast), record_trajectory(reference)
    randomisation = restrict_randomisation(TRAINING, fast)
    randomised_trajectory = record_trajectory(fast, randomisation)
    for size in sizes or (256, 4096):
        slow = reference_trajectory.resized(size)
        yield (
            f"cpu engine, {size} envs",
            {
                "full env step on fast": _ours(fast, trajectory.resized(size), "cpu"),
                "the same, randomised": _ours(fast, randomised_trajectory.resized(size), "cpu", randomisation),
                "bare mujoco.batch on fast": peers.bare_batch(fast, trajectory.resized(size)),
                "the same, MuJoCo's profiler off": unprofiled(peers.bare_batch(fast, trajectory.resized(size))),
                "bare mujoco.batch on reference": peers.bare_batch(
                    reference, slow._replace(ctrl=slow.ctrl[:, : max(1, 2048 // size)])
                ),
            },
        )


def scale(robot: str, sizes: tuple[int, ...]) -> Comparisons:
    task = MobileTask(robot)
    trajectory = record_trajectory(task)
    for engine, size in itertools.product(("cpu", "mjx"), sizes or (4096,)):
        contenders = {f"{n} envs": _ours(task, trajectory.resized(n), engine) for n in (size, -(-size // 10))}
        yield f"{engine} engine, {size} envs and a tenth", contenders


def mjx(robot: str, sizes: tuple[int, ...]) -> Comparisons:
    task = MobileTask(robot)
    for trajectory in map(record_trajectory(task).resized, sizes or (256,)):
        contenders = {
            "full env step": _ours(task, trajectory, "mjx"),
            "mjx.step in Brax's wrappers": peers.plain_mjx(task, trajectory),
        }
        yield f"mjx engine, {len(trajectory.actions)} envs", contenders


def _episode(env: gymnasium.Env, policy: Policy) -> BenchmarkFunction:
    """Replays one episode's actions, so that the policy is not timed."""
    obs, actions, done = env.reset(seed=0)[0], [], False
    while not done:
        actions.append(np.asarray(policy(obs[None]))[0])
        obs, _, terminated, truncated, _ = env.step(actions[-1])
        done = terminated or truncated

    def run_steps() -> int:
        env.reset(seed=0)
        return len([env.step(action) for action in actions])

    return run_steps


def _stepping(step: Callable[[np.ndarray], Any], num_envs: int, action_size: int) -> BenchmarkFunction:
    actions = itertools.cycle(np.random.default_rng(0).uniform(-1, 1, (16, num_envs, action_size)).astype(np.float32))
    return lambda: num_envs * len([step(next(actions)) for _ in range(8)])


def _vector(env: gymnasium.vector.VectorEnv) -> BenchmarkFunction:
    env.reset(seed=0)
    return _stepping(env.step, *env.action_space.shape or ())


def _functional(env: Env) -> BenchmarkFunction:
    states = [env.reset(0)]

    def step(action: np.ndarray) -> None:
        states[0] = env.step(states[0], action)
        jax.block_until_ready(states[0].obs)

    return _stepping(step, env.num_envs, env.action_size)


def gym(robot: str, sizes: tuple[int, ...]) -> Comparisons:
    fast, reference = (MobileTask(robot, scene) for scene in SCENES)
    trajectory = record_trajectory(reference)
    yield (
        "one Gymnasium env",
        {
            "ours, on fast": _episode(GymEnv(fast, "cpu"), baseline("expert", fast)),
            "MuJoCo and NumPy on reference": peers.plain_loop(reference, trajectory, with_task=True),
            "mj_step alone on reference": peers.plain_loop(reference, trajectory, with_task=False),
        },
    )
    for size in sizes or (256,):
        contenders = {
            "make_vec": _vector(GymVectorEnv(size, fast, engine="cpu")),
            "the functional env": _functional(Env(fast, size, "cpu")),
        }
        yield f"pick-place, {size} envs", contenders
    reach, workers = SO101Reach(), 8 * cores()
    with closing(
        gymnasium.vector.AsyncVectorEnv([partial(peers.PlainReach, reach.model)] * workers, context="spawn")
    ) as plain:
        contenders = {
            "make_vec": _vector(GymVectorEnv(workers, reach, engine="cpu")),
            "AsyncVectorEnv over plain MuJoCo": _vector(plain),
        }
        yield (
            f"so101-reach, {workers} envs",
            contenders | {"make_vec, 256 envs": _vector(GymVectorEnv(256, reach, engine="cpu"))},
        )


def frame_skip(robot: str, sizes: tuple[int, ...]) -> Comparisons:
    tasks = {f"frame_skip {skip}": SO101Reach(frame_skip=skip) for skip in (1, 2, 4, 8, 16, 32)}
    yield (
        "so101-reach, one Gymnasium env",
        {name: _episode(GymEnv(task, "cpu"), baseline("random", task)) for name, task in tasks.items()},
    )


def tidy(robot: str, sizes: tuple[int, ...]) -> Comparisons:
    fast, reference = (Tidy(robot, scene) for scene in SCENES)
    pick_place = MobileTask(robot)
    by_count = {count: Tidy(robot, room=Room(shapes=("cube",) * count, object_count=count)) for count in (1, 2)}
    trajectories = {task: record_trajectory(task) for task in (fast, reference, pick_place, *by_count.values())}
    for size in sizes or (256,):
        resized = {task: trajectory.resized(size) for task, trajectory in trajectories.items()}
        slow = resized[reference]._replace(ctrl=resized[reference].ctrl[:, : max(1, 2048 // size)])
        yield (
            f"tidy on the cpu engine, {size} envs",
            {
                "full env step on fast": _ours(fast, resized[fast], "cpu"),
                "bare mujoco.batch on reference": peers.bare_batch(reference, slow),
            },
        )
        contenders = {"tidy": fast, "pick-place": pick_place}
        yield f"mjx engine, {size} envs", {name: _ours(task, resized[task], "mjx") for name, task in contenders.items()}
        for engine in "cpu", "mjx":
            yield (
                f"tidy's objects on {engine}, {size} envs",
                {f"{count} of them": _ours(task, resized[task], engine) for count, task in by_count.items()},
            )


SUITES = {
    "cpu": cpu,
    "mjx": mjx,
    "scale": scale,
    "gym": gym,
    "frame-skip": frame_skip,
    "tidy": tidy,
    "render": compare_renderers,
}
