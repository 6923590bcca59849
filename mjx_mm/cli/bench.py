"""`mjx-mm bench`"""

from dataclasses import dataclass
from typing import Any, Literal

from tyro.conf import Positional

from mjx_mm.util.shell import Command, require_range

Suite = Literal["cpu", "mjx", "scale", "gym", "frame-skip", "tidy", "render", "program"]


@dataclass(frozen=True, kw_only=True)
class Bench(Command):
    """Time our envs and their peers by turns, on states from whole episodes, with compilation apart."""

    suites: Positional[tuple[Suite, ...]] = ("cpu", "gym", "frame-skip")
    """scale compares ten times the envs on both engines; program counts the operations in MJX's compiled step;
    render counts camera images as steps."""
    robot: str | None = None
    """lekiwi, which is the default, or a training package."""
    num_envs: tuple[int, ...] = ()
    """By default 256, for cpu also 4096, for scale 4096, and for render 16."""
    seconds: float = 3
    """For each contender."""

    def run(self) -> dict[str, Any]:
        require_range("--seconds", self.seconds, 0, 3600)
        for size in self.num_envs:
            require_range("--num-envs", size, 1, 1 << 16)
        import jax

        from mjx_mm.bench.suites import SUITES
        from mjx_mm.bench.timing import run_benchmark
        from mjx_mm.robots.robot import DEFAULT_ROBOT, require_unambiguous
        from mjx_mm.util.threads import cores

        require_unambiguous(self.robot)
        robot = self.robot or DEFAULT_ROBOT
        results, machine = {}, f"{cores()} cores, {jax.devices()[0].device_kind}, jax {jax.__version__}"
        print(f"robot {robot}, {machine}")
        timed_suites = [SUITES[name] for name in self.suites if name != "program"]
        for title, contenders in (each for suite in timed_suites for each in suite(robot, self.num_envs)):
            results[title] = rows = run_benchmark(contenders, self.seconds)
            print(f"\n{title:36}{'steps/s':>10}{'first row / this':>18}{'first call':>11}")
            ours = next(iter(rows.values()))["steps_per_second"]
            for name, row in rows.items():
                rate = row["steps_per_second"]
                print(f"  {name:34}{rate:10,.0f}{ours / rate:17.2f}x{row['first_lap_seconds']:9.1f} s", flush=True)
        programs = self._count_operations(robot) if "program" in self.suites else {}
        return {"machine": machine, "robot": robot, "races": results, "operations_by_loop_depth": programs}

    def _count_operations(self, robot: str) -> dict[int, list[int]]:
        from mjx_mm.bench.program import count_step_operations
        from mjx_mm.tasks.pick_place.task import MobileTask

        programs = {}
        for size in self.num_envs or (256,):
            programs[size] = counts = count_step_operations(MobileTask(robot), size)
            print(f"\nmjx step, {size} envs: {sum(counts)} operations, loop depth {len(counts) - 1}, by depth {counts}")
        return programs
