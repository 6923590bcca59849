"""CPU MuJoCo on every core, through `mujoco.batch`."""

import copy
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from mjx_mm.engines.profiler import unprofiled
from mjx_mm.engines.sim import INPUTS, INTEGRATED, STEPPED, Sim, Varied, spans
from mjx_mm.kernel.arrays import Array
from mjx_mm.util.threads import cores
from mjx_mm.util.trees import is_traced


class _Worlds:
    """A `Batch` of one size, with views of the rows that a step reads and writes."""

    def __init__(self, model: mujoco.MjModel, size: int, varied: Varied) -> None:
        self.batch = Batch(model, size, min(size, cores()))
        self.views = {name: self.batch.bind(name) for name in (*INPUTS, "ctrl")}
        self.sensordata = self.batch.bind("sensordata") if model.nsensordata else None
        self._fields = [
            (self.batch.expand(name).reshape(size, -1), varied[name], span) for name, span in spans(varied).items()
        ]
        self._params = np.full((size, sum(map(len, varied.values()))), np.nan, np.float32)

    def set_params(self, params: np.ndarray) -> None:
        """Only an env that has just restarted has new values."""
        changed = np.flatnonzero((params != self._params).any(axis=1))
        if changed.size:
            self._params[changed] = new = params[changed]
            for field, index, span in self._fields:
                field[changed[:, None], index] = new[:, span]


def _call_flattened(function: Callable[..., Any], sim: Sim, ctrl: Array, active: Array) -> Any:
    """Under `vmap`, the arrays have several batch axes. `function` takes one."""
    rows = jax.tree.map(lambda x: np.asarray(x).reshape(active.size, *x.shape[active.ndim :]), (sim, ctrl, active))
    return jax.tree.map(lambda x: x.reshape(*active.shape, *x.shape[1:]), function(*rows))


def call_on_host(function: Callable[..., Any], result_shapes: Any, *arguments: Any) -> Any:
    """Call a NumPy function of a `Sim`, a row for each env and a mask of envs, also inside jit and vmap."""
    if not is_traced(arguments):
        return function(*arguments)
    callback = partial(_call_flattened, function)
    return jax.pure_callback(callback, result_shapes, *arguments, vmap_method="broadcast_all")


class CpuEngine:
    name = "cpu"

    def __init__(self, model: mujoco.MjModel, n_sub_steps: int, varied: Varied) -> None:
        self._model, self._n_sub_steps, self._varied = copy.copy(model), n_sub_steps, varied
        self._model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)  # it hides a divergence
        self._worlds: dict[int, _Worlds] = {}
        self._lock = threading.Lock()

    def step(self, sim: Sim, ctrl: Array, active: Array) -> Sim:
        shapes = {name: getattr(sim, name) for name in STEPPED}
        return sim._replace(**call_on_host(self._advance, shapes, sim, ctrl, active))

    def read_sensors(self, sim: Sim, ctrl: Array, active: Array) -> Array:
        return call_on_host(self._compute_sensors, sim.sensordata, sim, ctrl, active)

    def _load_state(self, sim: Sim, ctrl: Array) -> _Worlds:
        """The caller holds the lock."""
        size = len(ctrl)
        if size not in self._worlds:
            self._worlds[size] = _Worlds(self._model, size, self._varied)
        worlds = self._worlds[size]
        if self._varied:
            worlds.set_params(np.asarray(sim.params))
        for name, view in worlds.views.items():
            if view.size:
                view[:] = np.asarray(ctrl if name == "ctrl" else getattr(sim, name))
        return worlds

    def _compute_sensors(self, sim: Sim, ctrl: Array, active: Array) -> np.ndarray:
        sensordata = np.array(sim.sensordata)
        ids = np.flatnonzero(active)
        with self._lock:
            worlds = self._load_state(sim, ctrl)
            failed_ids = []
            try:
                worlds.batch.forward(ids)
            except SimulationError as error:
                failed_ids = error.ids
            sensordata[ids] = np.asarray(worlds.sensordata)[ids]
        sensordata[failed_ids] = np.nan
        return sensordata

    def _advance(self, sim: Sim, ctrl: Array, active: Array) -> dict[str, np.ndarray]:
        active, dtype = np.asarray(active), sim.qpos.dtype
        with self._lock:
            worlds = self._load_state(sim, ctrl)
            ids = None if active.all() else np.flatnonzero(active)
            with unprofiled:
                speeds = self._simulate(worlds, ids)
            result = {name: worlds.views[name].astype(dtype) for name in INTEGRATED}
        peak = np.abs(result["qvel"])
        if speeds is not None:
            peak[slice(None) if ids is None else ids] = np.abs(speeds).max(axis=1)
        if ids is not None:
            peak[~active] = np.asarray(sim.peak_speed)[~active]
        return {**result, "peak_speed": peak}

    def _simulate(self, worlds: _Worlds, ids: np.ndarray | None) -> np.ndarray | None:
        """Returns the velocities after each physics step, where there are several.

        An env that did not complete its steps gets NaN velocities, which end its episode.
        """
        batch, qvel, speeds = worlds.batch, worlds.views["qvel"], None
        try:
            if self._n_sub_steps == 1:
                batch.step(ids)
                return None
            speeds = np.empty((len(qvel if ids is None else ids), self._n_sub_steps, self._model.nv))
            batch.rollout(self._n_sub_steps, record=("qvel",), ids=ids, out={"qvel": speeds})
        except SimulationError as error:  # the others ran to the end
            qvel[error.ids] = np.nan
        if speeds is not None and batch.warning.any():  # `rollout` stops an env whose warning counters rise
            qvel[batch.warning.any(axis=(1, 2))] = np.nan
            batch.warning[:] = 0
        return speeds
