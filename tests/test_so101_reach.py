import json

import gymnasium
import mujoco
import numpy as np
import pytest

import mjx_mm
from mjx_mm.evaluation import evaluate, starts
from mjx_mm.policies.baselines import baseline
from mjx_mm.tasks.so101_reach import HOME


def test_the_published_table_through_gymnasium(robots):
    env = gymnasium.make(
        "mjx_mm/SO101Reach-v0", engine="cpu", model_path=robots / "so101_menagerie/scene.xml"
    ).unwrapped
    jacobian = np.zeros((3, env.model.nv))

    def ik(obs):
        mujoco.mj_jacSite(env.model, env.data, jacobian, None, env.model.site("gripperframe").id)
        j = jacobian[:, :4]
        return env.data.qpos[:4] - HOME + j.T @ np.linalg.solve(j @ j.T + 0.05**2 * np.eye(3), obs[8:11])

    def row(policy):
        ends = []
        for seed in range(200):
            obs, total = env.reset(seed=seed)[0], 0
            for _ in range(80):
                obs, reward, terminated, truncated, info = env.step(policy(obs))
                total += reward
            assert (terminated, truncated) == (False, True)
            ends.append([total, 1000 * info["distance"], info["is_success"]])
        returns, millimetres, successes = np.transpose(ends)
        return round(returns.mean(), 2), round(returns.std(), 2), round(np.median(millimetres), 1), successes.sum()

    env.reset(seed=7)
    np.testing.assert_allclose(env.data.mocap_pos[0], [0.273, 0.098, 0.153], atol=5e-4)
    assert row(lambda obs: np.zeros(4)) == (-12.87, 4.92, 170.8, 1)
    assert row(ik)[2:] == (0.2, 200)


def test_evaluation_seeds_share_no_starts_and_seed_0_has_the_published_ones():
    env = mjx_mm.make("so101-reach", num_envs=20, engine="cpu", auto_reset=False)
    targets = np.array([starts(env, seed).memory.target for seed in range(3)])
    assert len(np.unique(targets.reshape(-1, 3), axis=0)) == 60
    published = [env.task.numpy_start(np.random.default_rng(i))[1].target for i in range(20)]
    np.testing.assert_allclose(targets[0], published, atol=1e-7)


def test_eval_gives_the_table_and_the_time_limit_sweep(cli):
    table = json.loads(cli("eval", "--task", "so101-reach", "--episodes", 20, "--json")[1])
    assert table["zero"]["successes"] < 3
    assert table["expert"]["successes"] == 20
    sweep = json.loads(
        cli(
            "eval",
            "--task",
            "so101-reach",
            "--policy",
            "expert",
            "--episodes",
            20,
            "--time-limits",
            0.08,
            1.6,
            "--json",
        )[1]
    )
    assert [row["median_steps"] for row in sweep.values()] == [4, 80]
    assert sweep["0.08 s"]["successes"] < 10


@pytest.mark.parametrize("timing", [{"frame_skip": 8}, {"n_sub_steps": 8}, {"control_timestep": 0.04}])
def test_timing_and_terminate_on_success(timing):
    env = mjx_mm.make("so101-reach", num_envs=8, engine="cpu", auto_reset=False, terminate_on_success=True, **timing)
    result = evaluate(env, baseline("expert", env.task))
    assert (env.task.max_steps, result.successes) == (40, 8)
    assert result.mean_steps < 20
