"""`mjx-mm eval`"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mjx_mm.cli.policy_options import PolicyOptions
from mjx_mm.engines import EngineName
from mjx_mm.perception.detector_format import SHIPPED_DETECTOR
from mjx_mm.policies import SHIPPED_TIDY_POLICIES
from mjx_mm.policies.runner import OnnxPolicy
from mjx_mm.tasks import SO101_REACH, TIDY
from mjx_mm.tasks.description import format_subject
from mjx_mm.util import outputs
from mjx_mm.util.contract import CONTRACT
from mjx_mm.util.errors import InputError
from mjx_mm.util.shell import require_picture, require_range

if TYPE_CHECKING:
    from mjx_mm.env.task import Task
    from mjx_mm.evaluation import Evaluation
    from mjx_mm.policies.inputs import Policy
    from mjx_mm.scene.randomisation import Randomisation

_BASELINES = ("random", "zero", "expert")
_VISION_EPISODE_COUNT = 100
_PLOT_COMMAND = "mjx-mm eval --robustness"


def _format_row(name: str, result: "Evaluation | None") -> str:
    if result is None:
        return f"{name:30}  not applicable"
    count = f"{result.successes}/{result.episodes}"
    interval = "{:.1%}-{:.1%}".format(*result.wilson_95)
    total = f"{result.mean_return:.2f} ± {result.std_return:.2f}"
    distance = result.median_final_distance
    suffix = "" if distance is None else f"  ends {1000 * distance:.1f} mm off"
    return (
        f"{name:30}{count:>10}{interval:>16}{result.median_steps:7.0f}{total:>17}"
        f"{result.jerk:7.3f}{result.saturated_share:11.0%}{suffix}"
    )


def _print_header(subject: dict[str, str]) -> None:
    print(format_subject(subject))
    print(f"{'':30}{'success':>10}{'Wilson 95%':>16}{'steps':>7}{'return':>17}{'jerk':>7}{'saturated':>11}")


@dataclass(frozen=True, kw_only=True)
class Evaluate(PolicyOptions):
    """Measure a policy on unseen starts. `--task so101-reach` with no policy gives the table of its baselines."""

    episodes: int | None = None
    """One from each start. By default 200, or 100 with --vision."""
    scene: Literal["fast", "reference"] = "reference"
    """reference is the judge, and fast is what training runs on."""
    engine: EngineName = "cpu"
    """reference needs cpu."""
    time_limits: tuple[float, ...] = ()
    """Evaluate once under each of these limits, in seconds."""
    robustness: bool = False
    """Evaluate once under each disturbance: delay, noise, other cubes and more."""
    hardware_errors: bool = False
    """With joint zero offsets, backlash, soft servos, 30 Hz commands and the other errors of a real robot."""
    plot: Path | None = None
    """Where --robustness saves its figure. By default, robustness.png in the run's folder or here."""

    vision: bool = False
    """Run tidy through VisionController, from the cameras and the encoders alone."""
    object_counts: tuple[int, ...] = ()
    """For --vision: evaluate one job for each of these numbers of objects. By default, 1 and 3."""
    detector: Path | None = None
    """For --vision: a detector of `python -m training.vision`, in place of the one that comes with mjx_mm."""

    @property
    def episode_count(self) -> int:
        default = _VISION_EPISODE_COUNT if self.vision else CONTRACT.gate.episodes
        return default if self.episodes is None else self.episodes

    def run(self) -> dict[str, Any]:
        require_range("--episodes", self.episode_count, 1, 10_000)
        if self.vision:
            return self._evaluate_vision()
        if self.object_counts or self.detector:
            raise InputError("--object-counts and --detector go with --vision")
        require_picture(self.plot)
        if (self.robustness and self.time_limits) or (self.plot and not self.robustness):
            raise InputError("--plot goes with --robustness, and --time-limits does not")
        if self.robustness and self.hardware_errors:
            raise InputError("--robustness has a row for the hardware errors, so omit --hardware-errors")
        if self.robustness:
            return self._sweep_conditions()
        if self.time_limits:
            return self._sweep_time_limits()
        if self.task == SO101_REACH and not (self.policy or self.source):
            return self._compare_baselines()
        return self._evaluate_once()

    def _evaluate(self, task: "Task", policy: "Policy") -> "Evaluation":
        from mjx_mm.env.batched import Env
        from mjx_mm.evaluation import evaluate

        env = Env(task, self.episode_count, self.engine, self._get_randomisation(task), auto_reset=False)
        return evaluate(env, policy, self.seed)

    def _get_randomisation(self, task: "Task") -> "Randomisation":
        from mjx_mm.scene.randomisation import HARDWARE_ERRORS, NOMINAL
        from mjx_mm.tasks.applicability import restrict_randomisation

        return restrict_randomisation(HARDWARE_ERRORS, task) if self.hardware_errors else NOMINAL

    def describe(self, task: "Task", scene: str) -> dict[str, str]:
        subject = super().describe(task, scene)
        if not self.hardware_errors:
            return subject
        if not (field_names := sorted(self._get_randomisation(task).changed)):
            raise InputError(f"--hardware-errors: none of them can apply to task {subject['task']}")
        return subject | {"hardware_errors": ", ".join(field_names)}

    def _make_report(self, subject: dict[str, str], result: "Evaluation") -> dict[str, Any]:
        return {**subject, "seed": self.seed, **asdict(result)}

    def _evaluate_once(self) -> dict[str, Any]:
        task, policy = self.load(self.scene)
        subject = self.describe(task, self.scene)
        result = self._evaluate(task, policy)
        report = self._make_report(subject, result)
        print(f"{format_subject(subject)}\n{result}")
        if isinstance(policy, OnnxPolicy):
            report["latency_ms"] = policy.latency()
            print("inference     " + ", ".join(f"{name} {ms:.3f} ms" for name, ms in report["latency_ms"].items()))
        return report

    def _evaluate_vision(self) -> dict[str, Any]:
        inapplicable_flags = {
            "--policy": self.policy,
            "--task": self.task not in (None, TIDY),
            "--robot": self.robot not in (None, "lekiwi"),
            "--model-path": self.model_path,
            "--scene": self.scene != "reference",
            "--engine": self.engine not in ("cpu", "auto"),
            "--time-limits": self.time_limits,
            "--robustness": self.robustness,
            "--plot": self.plot,
        }
        if given := [flag for flag, is_given in inapplicable_flags.items() if is_given]:
            raise InputError(f"--vision runs a tidy policy of the lekiwi on reference, so omit {', '.join(given)}")
        require_range("--seed", self.seed, 0, 2**32 - 1)
        from mjx_mm.cli.vision_jobs import evaluate_jobs

        policy = self.opened_source.policy_path if self.opened_source else SHIPPED_TIDY_POLICIES["lekiwi"]
        return evaluate_jobs(
            self.object_counts or (1, 3),
            self.episode_count,
            has_hardware_errors=self.hardware_errors,
            seed=self.seed,
            policy=policy,
            detector=self.detector or SHIPPED_DETECTOR,
            arm=self.arm,
        )

    def _sweep_time_limits(self) -> dict[str, Any]:
        reports: dict[str, Any] = {}
        for limit in self.time_limits:
            task, policy = self.load(self.scene, time_limit=limit)
            subject = self.describe(task, self.scene)
            if not reports:
                _print_header(subject)
            name = f"{limit:g} s"
            result = self._evaluate(task, policy)
            print(_format_row(name, result), flush=True)
            reports[name] = self._make_report(subject, result)
        return reports

    def _compare_baselines(self) -> dict[str, Any]:
        task = self.load_task(self.scene)
        from mjx_mm.policies.baselines import baseline

        subject = self.describe(task, self.scene)
        _print_header(subject | {"policy": " / ".join(_BASELINES)})
        reports = {}
        for name in _BASELINES:
            result = self._evaluate(task, baseline(name, task, self.seed))
            print(_format_row(name, result), flush=True)
            reports[name] = self._make_report(subject | {"policy": name}, result)
        return reports

    def _sweep_conditions(self) -> dict[str, Any]:
        path = self.plot or Path(self.source if self.source and self.source.is_dir() else "", "robustness.png")
        outputs.require_replaceable(path, _PLOT_COMMAND)
        task, policy = self.load(self.scene)
        from mjx_mm.evaluation import robustness

        subject = self.describe(task, self.scene)
        _print_header(subject)
        results = {}
        for name, result in robustness.sweep(task, policy, self.episode_count, self.seed, self.engine):
            print(_format_row(name, result), flush=True)
            results[name] = result
        with outputs.replace_file(path, _PLOT_COMMAND) as temporary_path:
            robustness.plot(results, temporary_path, format_subject(subject))
        print(f"Wrote {path}")
        return {name: result and self._make_report(subject, result) for name, result in results.items()}
