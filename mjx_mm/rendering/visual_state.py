"""A scene's complete model, posed and sized as one env is."""

import mujoco
import numpy as np

from mjx_mm.engines.sim import Sim, Varied, spans
from mjx_mm.mjcf.physics import physics_model

_GEOMETRY_FIELDS = ("geom_size", "geom_pos")  # The randomised model fields that are visible. Each row has 3 values.


def _map_geom_ids(spec: mujoco.MjSpec) -> np.ndarray:
    """For each geom of the physics model, which has no visual geoms, its id in the complete model."""
    spec = spec.copy()
    for index, geom in enumerate(spec.geoms):
        geom.name = geom.name or f"unnamed/{index}"
    physics = physics_model(spec)
    complete = spec.compile()
    return np.array([complete.geom(physics.geom(geom_id).name).id for geom_id in range(physics.ngeom)])


class VisualState:
    """Holds the `model` and `data` that a renderer draws.

    Args:
        spec: The complete scene.
        varied: The model entries that the env randomises. `set_state` takes their values from `Sim.params`.
    """

    def __init__(self, spec: mujoco.MjSpec, varied: Varied | None = None) -> None:
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self._varied_geometry = self._find_varied_geometry(spec, varied or {})

    def _find_varied_geometry(
        self, spec: mujoco.MjSpec, varied: Varied
    ) -> list[tuple[np.ndarray, tuple[np.ndarray, np.ndarray], slice]]:
        """For each visible field: its array in the rendered model, its varied entries, and their span in `params`."""
        geometry = []
        for field in {"body_pos", "body_quat"} & varied.keys():  # Both models have the same bodies.
            values = getattr(self.model, field)
            geometry.append((values, np.divmod(varied[field], values.shape[1]), spans(varied)[field]))
        fields = [field for field in _GEOMETRY_FIELDS if field in varied]
        if not fields:
            return geometry
        self.model.geom_sameframe[:] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE  # Otherwise geom_pos may be ignored.
        geom_ids = _map_geom_ids(spec)
        for field in fields:
            rows, columns = np.divmod(varied[field], 3)
            geometry.append((getattr(self.model, field), (geom_ids[rows], columns), spans(varied)[field]))
        return geometry

    def set_state(self, sim: Sim) -> None:
        """`sim` is one env's."""
        for values, entries, span in self._varied_geometry:
            values[entries] = sim.params[span]
        self.data.qpos = sim.qpos
        self.data.mocap_pos = sim.mocap_pos
        self.data.mocap_quat = sim.mocap_quat
        self.update_poses()

    def update_poses(self) -> None:
        """Compute the poses of the geoms, cameras and lights from `data.qpos` and the model."""
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)
        mujoco.mj_camlight(self.model, self.data)
