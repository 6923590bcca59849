"""Find the geoms that only mark a position, such as a goal. A real camera would not see them."""

import mujoco
import numpy as np

from mjx_mm.scene.config import SceneConfig
from mjx_mm.scene.world import GOAL


def find_marker_geoms(model: mujoco.MjModel, config: SceneConfig) -> list[int]:
    """Return the ids of the geoms that are named `goal`, or are in a body so named or in a mocap body.

    A geom that can collide is no marker, and nor is any geom of such a body that has one, or of an object or fixture.
    """
    can_collide = (model.geom_contype | model.geom_conaffinity) > 0
    can_collide[model.pair_geom1] = can_collide[model.pair_geom2] = True
    solid_bodies = [mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, name) for name in config.solids]
    is_solid = can_collide | np.isin(model.geom_bodyid, solid_bodies)

    geom_roots = model.body_rootid[model.geom_bodyid]
    candidates = [geom_roots == body for body in np.flatnonzero(model.body_mocapid >= 0)]
    candidates.append(model.geom_bodyid == mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, GOAL))
    candidates.append(np.arange(model.ngeom) == mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, GOAL))
    return sorted({int(geom) for mask in candidates if not is_solid[mask].any() for geom in np.flatnonzero(mask)})
