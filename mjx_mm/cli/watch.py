"""`mjx-mm play` and `mjx-mm record`"""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mjx_mm.cli.policy_options import PolicyOptions
from mjx_mm.tasks.description import format_subject
from mjx_mm.util import outputs
from mjx_mm.util.errors import InputError, require_extra
from mjx_mm.util.shell import require_range

if TYPE_CHECKING:
    from mjx_mm.env.batched import Env
    from mjx_mm.policies.inputs import Policy
    from mjx_mm.rendering.config import CameraConfig

_DEFAULT_PORT = 8080
_RECORD_COMMAND = "mjx-mm record"


@dataclass(frozen=True, kw_only=True)
class Play(PolicyOptions):
    """Watch a policy in the browser, and drag the objects or the goal while it reacts."""

    scene: Literal["fast", "reference"] = "reference"
    """reference is the judge, and fast is what training runs on."""
    port: int = _DEFAULT_PORT
    """On 127.0.0.1. If it is taken, the next free one is used."""
    no_browser: bool = False
    """Only print the address."""
    native: bool = False
    """Use MuJoCo's own window. On macOS, start it with `mjpython -m mjx_mm`."""

    def run(self) -> dict[str, Any]:
        require_range("--port", self.port, 1, 65535)
        if self.native and (self.no_browser or self.port != _DEFAULT_PORT):
            raise InputError("--native starts no server, so it takes no --port or --no-browser")
        from mjx_mm.viewer.session import Session

        if self.native:
            from mjx_mm.viewer import native

            native.require_display()
        else:
            from mjx_mm.viewer import web

            port = web.find_free_port(self.port)
        task, policy = self.load(self.scene)
        subject = self.describe(task, self.scene)
        session = Session(task, policy, self.seed)
        with contextlib.suppress(KeyboardInterrupt):
            if self.native:
                print(format_subject(subject))
                native.run(session)
            else:
                web.WebViewer(session, port).run(format_subject(subject), open_browser=not self.no_browser)
        return subject


@dataclass(frozen=True, kw_only=True)
class Record(PolicyOptions):
    """Save episodes as a video or as a Minari dataset. No display is needed."""

    video: Path | None = None
    """A .gif or an .mp4. Several episodes make a grid."""
    dataset: Path | None = None
    """A new directory, or one with only an earlier recording and hidden files."""
    episodes: int = 1
    """One from each start."""
    scene: Literal["fast", "reference"] = "reference"
    """reference is the judge, and fast is what training runs on."""
    cameras: tuple[str, ...] = ()
    """Add these cameras' frames to the dataset. The LeKiwi has front and wrist."""
    size: tuple[int, int] | None = None
    """Width and height. By default 640 480 for one episode, 320 240 in a grid, and 128 96 in a dataset."""
    fps: float | None = None
    """Of the video: 25 by default, and at most 50 for a GIF or 100 for an MP4."""

    def run(self) -> dict[str, Any]:
        self._check_flags()
        self._check_outputs()
        from mjx_mm.adapters import dataset
        from mjx_mm.env.batched import Env
        from mjx_mm.viewer import video

        video_size = self.size or ((640, 480) if self.episodes == 1 else (320, 240))
        camera_size = self.size or (128, 96)
        fps = video.DEFAULT_FPS if self.fps is None else self.fps
        if self.video:
            video.check_video(self.video, self.episodes, video_size, fps)
        task, policy = self.load(self.scene)
        camera_config = dataset.make_camera_config(task, self.cameras, camera_size)
        subject = self.describe(task, self.scene)
        print(format_subject(subject))
        env = Env(task, min(self.episodes, dataset.BATCH_SIZE), "cpu", auto_reset=False)
        if self.video:
            state = dataset.reset_with_seeds(env, dataset.get_episode_seeds(self.seed, 0, env.num_envs))
            with outputs.replace_file(self.video, _RECORD_COMMAND) as temporary_path:
                video.record_video(temporary_path, env, policy, state, episodes=self.episodes, size=video_size, fps=fps)
            print(f"Wrote {self.video}")
        counts = self._record_dataset(self.dataset, env, policy, camera_config, camera_size) if self.dataset else {}
        return {**subject, "video": self.video, "dataset": self.dataset, **counts}

    def _check_flags(self) -> None:
        if not (self.video or self.dataset) or (self.cameras and not self.dataset):
            raise InputError("give --video FILE or --dataset DIR; --cameras goes with --dataset")
        if self.fps is not None and not self.video:
            raise InputError("--fps goes with --video: a dataset has every control step")
        if self.size and not (self.video or self.cameras):
            raise InputError("--size goes with --video or --cameras")
        require_range("--episodes", self.episodes, 1, 1_000_000)
        for side in self.size or ():
            require_range("--size", side, 16, 4096)

    def _check_outputs(self) -> None:
        if self.video:
            outputs.require_replaceable(self.video, _RECORD_COMMAND)
        if self.dataset:
            if self.video and self.dataset.resolve().is_relative_to(self.video.resolve()):
                raise InputError(f"--video {self.video} is a file, so --dataset cannot be {self.dataset}")
            require_extra("minari", "dataset", "recording a dataset")
            exempt = [self.video] if self.video else []
            outputs.require_replaceable(self.dataset, _RECORD_COMMAND, is_directory=True, exempt=exempt)

    def _record_dataset(
        self, directory: Path, env: "Env", policy: "Policy", camera_config: "CameraConfig | None", size: tuple[int, int]
    ) -> dict[str, int]:
        from mjx_mm import replay
        from mjx_mm.adapters import dataset

        description = f"{format_subject(self.describe(env.task, self.scene))}, seed {self.seed}"
        with outputs.replace_directory(directory, _RECORD_COMMAND) as temporary_directory:
            counts = dataset.record_dataset(
                temporary_directory,
                env,
                policy,
                episodes=self.episodes,
                seed=self.seed,
                env_spec=replay.make_env_spec(self, env.task, self.scene, self.cameras, size),
                metadata={"dataset_id": dataset.get_dataset_id(directory), "description": description},
                camera_config=camera_config,
            )
        summary = "{episodes} episodes, {successes} of them successes, {steps:,} steps".format(**counts)
        print(f"Wrote {directory}: {summary}")
        return counts
