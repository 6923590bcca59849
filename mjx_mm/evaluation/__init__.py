"""Run a policy for one episode in each env, and sum up what happened."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mjx_mm.env.batched import Env
from mjx_mm.env.state import State
from mjx_mm.kernel.arrays import Array
from mjx_mm.kernel.rules import SafetyStop
from mjx_mm.policies.inputs import Policy
from mjx_mm.policies.runner import OnnxPolicy
from mjx_mm.util import trees

_SATURATED = 0.99


def format_counts(counts: dict[str, int]) -> str:
    return "; ".join(f"{name} in {count}" for name, count in counts.items())


def format_success_rate(successes: int, episodes: int, wilson_95: list[float]) -> str:
    low, high = wilson_95
    return f"success       {successes}/{episodes} = {successes / episodes:.1%} (Wilson 95%: {low:.1%} to {high:.1%})"


def describe_failures(failure_count: int, failure_causes: dict[str, int]) -> str:
    return f"At the end of the {failure_count} failed episodes: {format_counts(failure_causes)}."


def count_failure_causes(env: Env, state: State) -> dict[str, int]:
    """Count the safety stops and the unmet parts of the success rule in the last states of the failed episodes."""
    has_failed = ~state.info["is_success"]
    if not has_failed.any():
        return {}
    masks = {
        f"not met: {name}": ~np.asarray(is_met, bool) for name, is_met in env.get_success_conditions(state).items()
    }
    masks |= {f"safety stop: {stop.name.lower()}": state.info["safety_stop"] == stop for stop in SafetyStop if stop}
    masks["time limit reached"] = ~np.any(list(masks.values()), axis=0)
    counts = Counter({name: int((mask & has_failed).sum()) for name, mask in masks.items()})
    return dict((+counts).most_common())


@dataclass(frozen=True)
class Evaluation:
    episodes: int
    successes: int
    success_rate: float
    wilson_95: list[float]
    median_steps: float
    mean_steps: float
    mean_return: float
    std_return: float
    safety_stops: dict[str, int]
    jerk: float  # the root mean square of an action's second difference: an action is a speed
    saturated_share: float
    median_final_distance: float | None  # metres, for a task whose `info` has a `distance`
    failure_causes: dict[str, int]  # in how many failed episodes each cause held at the last step, the commonest first

    def __str__(self) -> str:
        stops = ", ".join(f"{name} {count}" for name, count in self.safety_stops.items()) or "none"
        distance = self.median_final_distance
        lines = [
            format_success_rate(self.successes, self.episodes, self.wilson_95),
            f"steps         median {self.median_steps:g}, mean {self.mean_steps:.0f}",
            f"return        {self.mean_return:.2f} ± {self.std_return:.2f}",
            *([] if distance is None else [f"distance      median {1000 * distance:.1f} mm at the end"]),
            f"safety stops  {stops}",
            *([f"failures      {format_counts(self.failure_causes)}"] if self.failure_causes else []),
            f"smoothness    jerk {self.jerk:.3f}, {self.saturated_share:.0%} of actions saturated",
        ]
        return "\n".join(lines)


def wilson(successes: int, episodes: int) -> list[float]:
    from scipy.stats import binomtest

    return [float(end) for end in binomtest(successes, episodes).proportion_ci(method="wilson")]


def play(env: Env, policy: Policy, state: State) -> Iterator[tuple[State, np.ndarray, State]]:
    """Each step, as the state before, the action and the state after, until every episode has ended."""
    if env.auto_reset:
        raise ValueError("episodes end only in an env made with auto_reset=False")
    while not (done := state.done).all():
        rows = ~done if isinstance(policy, OnnxPolicy) else slice(None)  # a file takes any rows, with no compilation
        action = np.zeros((env.num_envs, env.action_size), np.float32)
        action[rows] = np.clip(np.asarray(policy(trees.rows(state.get_policy_input(policy), rows))), -1, 1)
        before, state = state, env.step_unchecked(state, action)
        yield before, action, state


class Tally:
    """Adds up one episode for each of `size` envs."""

    def __init__(self, size: int) -> None:
        self._returns, self._recent = np.zeros(size), list[np.ndarray]()
        self._sums: Any = 0  # for each slot: squared jerk, saturation and use
        self._count = 0

    def add(self, running: np.ndarray, action: np.ndarray, reward: Array) -> None:
        self._returns += running * np.asarray(reward)
        self._recent = [*self._recent[-2:], action]
        jerk = np.diff(self._recent, 2, axis=0)[0] if len(self._recent) == 3 else 0 * action
        self._sums += np.array([jerk**2, np.abs(action) > _SATURATED, action != 0])[:, running].sum(axis=1)
        self._count += running.sum()

    def result(self, info: dict[str, Any], failure_causes: dict[str, int]) -> Evaluation:
        """`info` is that of each episode's last step."""
        steps, stops = np.asarray(info["episode_steps"]), np.asarray(info["safety_stop"])
        successes, episodes = int(np.sum(np.asarray(info["is_success"]))), len(steps)
        jerk, saturated = self._sums[:2].sum(axis=1) / (self._count * max(1, np.count_nonzero(self._sums[2])))
        return Evaluation(
            episodes=episodes,
            successes=successes,
            success_rate=successes / episodes,
            wilson_95=wilson(successes, episodes),
            median_steps=float(np.median(steps)),
            mean_steps=float(steps.mean()),
            mean_return=float(self._returns.mean()),
            std_return=float(self._returns.std()),
            safety_stops={s.name.lower(): int((stops == s).sum()) for s in SafetyStop if s and s in stops},
            jerk=float(np.sqrt(jerk)),
            saturated_share=float(saturated),
            median_final_distance=float(np.median(info["distance"])) if "distance" in info else None,
            failure_causes=failure_causes,
        )


def starts(env: Env, seed: int, stage: int | None = None) -> State:
    """As `env.reset`, except for a task with NumPy starts, where env i draws from the seed `[i, seed]`.

    NumPy pads seeds with zeros, so seed 0 gives env i the published start of `default_rng(i)`.
    """
    state = env.reset(seed, stage)
    generators = (np.random.default_rng([i, int(seed) % 2**64]) for i in range(env.num_envs))
    given = [start for rng in generators if (start := env.task.numpy_start(rng))]
    return env.start_at(state, given) if given else state


def evaluate_from(env: Env, policy: Policy, state: State) -> Evaluation:
    tally = Tally(env.num_envs)
    for before, action, state in play(env, policy, state):  # noqa: B020
        tally.add(~np.asarray(before.done), action, state.reward)
    return tally.result(state.host.info, count_failure_causes(env, state.host))


def evaluate(env: Env, policy: Policy, seed: int = 0, stage: int | None = None) -> Evaluation:
    """Training draws its starts from seeds of 2³² and above, so any below that is unseen."""
    return evaluate_from(env, policy, starts(env, seed, stage))
