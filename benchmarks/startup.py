"""What a new process pays for an env, in seconds to its first step and in memory: `python -m benchmarks.startup`."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.ours import megabytes

_SIZES = (409, 4096)
_PROGRAM = """
import resource, sys, mjx_mm, numpy
env = mjx_mm.make("pick-place", engine=sys.argv[1], num_envs=int(sys.argv[2]))
state, rng = env.reset(0), numpy.random.default_rng(0)
for _ in range(10):
    state = env.step(state, rng.uniform(-1, 1, (env.num_envs, env.action_size)))
    state.obs.block_until_ready()
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)
"""


def launch(engine: str, num_envs: int, cache: str) -> tuple[float, int]:
    """Seconds from the launch to the end of the first step, and the peak megabytes after ten steps."""
    began, command = time.monotonic(), [sys.executable, "-c", _PROGRAM, engine, str(num_envs)]
    with subprocess.Popen(command, env=os.environ | {"XDG_CACHE_HOME": cache}, stdout=subprocess.PIPE) as process:
        steps = [(time.monotonic() - began, int(line)) for line in process.stdout or ()]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return steps[0][0], megabytes(steps[-1][1])


def main() -> None:
    print(f"{'engine':8}{'envs':>6}{'cold':>9}{'again':>9}{'peak memory':>14}")
    for engine in "cpu", "mjx":
        for size in _SIZES:
            with tempfile.TemporaryDirectory() as cache:
                (cold, peak), (again, _) = (launch(engine, size, cache) for _ in range(2))
            print(f"{engine:8}{size:6}{cold:7.1f} s{again:7.1f} s{peak:11} MB", flush=True)


if __name__ == "__main__":
    main()
