"""A small mobile manipulator as URDF, on any kind of base."""

import numpy as np
import trimesh


def link(name, geometry, xyz="0 0 0", rpy="0 0 0", mass=0.08):
    shape = f'<origin xyz="{xyz}" rpy="{rpy}"/><geometry>{geometry}</geometry>'
    inertia = " ".join(
        f'i{axes}="{mass * 1e-3 * (axes[0] == axes[1])}"' for axes in ("xx", "yy", "zz", "xy", "xz", "yz")
    )
    inertial = f'<inertial><origin xyz="{xyz}"/><mass value="{mass}"/><inertia {inertia}/></inertial>'
    return f'<link name="{name}">{inertial}<visual>{shape}</visual><collision>{shape}</collision></link>\n'


def joint(name, kind, parent, child, xyz, axis="0 1 0", limits=(-2, 2), more=""):
    limit = f'<limit lower="{limits[0]}" upper="{limits[1]}" effort="5" velocity="2"/>' * (
        kind in ("revolute", "prismatic")
    )
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    return f'<joint name="{name}" type="{kind}">{ends}<origin xyz="{xyz}"/><axis xyz="{axis}"/>{limit}{more}</joint>\n'


def box(size):
    return f'<box size="{size}"/>'


def base(kind):
    text = link("base", box("0.24 0.16 0.05"), "-0.03 0 0.02", mass=4)
    places = {
        "differential": [(0.06, 0.11, 90), (0.06, -0.11, 90)],
        "mecanum": [(x, y, 90) for x in (0.09, -0.09) for y in (0.11, -0.11)],
        "omni": [(0.13 * np.cos(np.radians(a)), 0.13 * np.sin(np.radians(a)), a) for a in (45, 135, 225, 315)],
    }.get(kind, [])
    for i, (x, y, degrees) in enumerate(places):
        a = np.radians(degrees)
        text += link(f"{kind}{i}", '<cylinder radius="0.04" length="0.02"/>', rpy=f"0 {np.pi / 2} {a}")
        text += joint(
            f"wheel{i}", "continuous", "base", f"{kind}{i}", f"{x} {y} 0", f"{np.cos(a):.6f} {np.sin(a):.6f} 0"
        )
    if kind == "differential":
        text += link("ball", '<sphere radius="0.015"/>') + joint("caster", "fixed", "base", "ball", "-0.13 0 -0.025")
    return text


def urdf(kind="differential", palm=None, extra_joints=0):
    text, parent = base(kind), "base"
    chain = [
        ("0.05 0 0.045", "0 0 1", 0.04),
        ("0 0 0.04", "0 1 0", 0.16),
        ("0 0 0.16", "0 1 0", 0.16),
        ("0 0 0.16", "0 1 0", 0.03),
    ]
    chain += [("0 0 0.01", "1 0 0", 0.01)] * extra_joints
    for i, (xyz, axis, length) in enumerate(chain):
        text += link(f"arm{i}", box(f"0.02 0.02 {length}"), f"0 0 {length / 2}") + joint(
            f"j{i}", "revolute", parent, f"arm{i}", xyz, axis
        )
        parent = f"arm{i}"
    text += link("palm", palm or box("0.02 0.08 0.02"), "0 0 0.01") + joint(
        "roll", "continuous", parent, "palm", "0 0 0.03", "0 0 1"
    )
    for name, sign, more in ("left", 1, ""), ("right", -1, '<mimic joint="left"/>'):
        text += link(f"{name}_tip", box("0.016 0.008 0.06"), f"0 {0.004 * sign} 0.03", mass=0.02)
        text += joint(name, "prismatic", "palm", f"{name}_tip", "0 0 0.02", f"0 {sign} 0", (0, 0.04), more)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<robot name="rover">\n{text}</robot>\n'


def palm_mesh():
    return trimesh.creation.box([0.02, 0.08, 0.02])
