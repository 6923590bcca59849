"""Draw the robot in many ways, since owners print their own fingers and every simulator has its own meshes."""

import itertools

import mujoco
import numpy as np

from mjx_mm.mjcf.parts import NO_CONTACT, Geom
from mjx_mm.rendering.textures import sample_color

_FINGER_VARIANT_COUNT = 12
_PATTERN_COUNT = 16
_JAW_BODY = "moving_jaw_so101_v1"
# For each jaw: the corners of the rectangles at its root and at its tip, in millimetres.
_FINGER_SECTIONS = {
    "gripper": (((-36, -18, -30), (-13, 18, -30)), ((-12, -4, -104), (-8, 4, -104))),
    _JAW_BODY: (((-9, -15, 3), (11, -15, 35)), ((-12, -82, 15), (-8, -82, 23))),
}


def add_variants(spec: mujoco.MjSpec, rng: np.random.Generator) -> None:
    """Add tapered fingers of several shapes, and materials that repeat the scene's textures on small parts."""
    for index, (body_name, sections) in itertools.product(range(_FINGER_VARIANT_COUNT), _FINGER_SECTIONS.items()):
        root, tip = (np.unique(list(itertools.product(*zip(*box, strict=True))), axis=0) for box in sections)
        middle = (root + tip) / 2 + rng.normal(0, 3.5, root.shape)
        vertices = np.vstack([root + rng.normal(0, 4, root.shape), middle, tip + rng.normal(0, 1.2, tip.shape)])
        name = f"finger/{body_name}/{index}"
        spec.add_mesh(name=name, uservert=vertices.ravel() / 1000)
        spec.body(body_name).add_geom(name=name, type=Geom.mjGEOM_MESH, meshname=name, **NO_CONTACT)
    for index, texture in enumerate(list(spec.textures)[-_PATTERN_COUNT:]):
        material = spec.add_material(name=f"pattern/{index}", texrepeat=[rng.uniform(0.3, 1.5)] * 2)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = texture.name


def vary_robot(model: mujoco.MjModel, robot_geoms: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change the robot's geoms, which must be as an appearance has just left them. Return the fingers' color."""
    color = model.geom_rgba[model.body(_JAW_BODY).geomadr[0], :3].copy()
    is_mesh = model.geom_type[robot_geoms] == Geom.mjGEOM_MESH
    model.geom_rgba[robot_geoms[is_mesh], 3] = 0
    boxes = robot_geoms[model.geom_type[robot_geoms] == Geom.mjGEOM_BOX]
    if rng.uniform() < 0.5:
        model.geom_size[boxes] *= rng.uniform(0.7, 1.2, (len(boxes), 3))
        rounded = boxes[rng.uniform(size=len(boxes)) < 0.15]
        model.geom_type[rounded] = Geom.mjGEOM_ELLIPSOID
        model.geom_size[rounded] *= 1.3
    if rng.uniform() < 0.6:
        variant = rng.integers(_FINGER_VARIANT_COUNT)
        color = sample_color(rng) if rng.uniform() < 0.4 else color
        material = model.material(f"pattern/{rng.integers(_PATTERN_COUNT)}").id if rng.uniform() < 0.35 else -1
        for body_name in _FINGER_SECTIONS:
            parts = boxes[model.geom_bodyid[boxes] == model.body(body_name).id]
            is_finger = np.linalg.norm(model.geom_pos[parts], axis=1) > 0.05
            model.geom_rgba[parts[is_finger & (model.geom_pos[parts, 1] < 0.02)], 3] = 0
            finger = model.geom(f"finger/{body_name}/{variant}")
            finger.rgba = [*color, 1]
            finger.matid = material
    model.geom_rbound[boxes] = np.linalg.norm(model.geom_size[boxes], axis=1)
    return color
