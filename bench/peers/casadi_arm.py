"""Writes CasADi's C for the Jacobian of the arm in bench/scalar/arm.h.

    tapeflow-scalar-models-bench --links | casadi_arm.py > arm.c

Each line of the input is a link: its mount and its inertia by rows, then its origin,
its centre of mass and its mass. The function is `arm`, and CasADi chooses its mode.
"""

import sys
from dataclasses import dataclass
from typing import Any

import casadi as ca

GRAVITY = 9.81


@dataclass
class Link:
    mount: Any
    inertia: Any
    origin: Any
    centre: Any
    mass: float


def read_link(line: str) -> Link:
    x = [float(word) for word in line.split()]
    mount, inertia = (
        ca.DM([x[i : i + 3] for i in range(at, at + 9, 3)]) for at in (0, 9)
    )
    return Link(mount, inertia, ca.DM(x[18:21]), ca.DM(x[21:24]), x[24])


def torques(links: list[Link], state: Any) -> Any:
    """The recursive Newton-Euler algorithm, step for step as in the C++."""
    n = len(links)
    omega, alpha, acceleration = ca.SX.zeros(3), ca.SX.zeros(3), ca.SX([0, 0, GRAVITY])

    def carried_to(point: Any) -> Any:
        return (
            acceleration
            + ca.cross(alpha, point)
            + ca.cross(omega, ca.cross(omega, point))
        )

    rotations, forces, moments = [], [], []
    for i, link in enumerate(links):
        c, s = ca.cos(state[i]), ca.sin(state[i])
        rotation = link.mount @ ca.blockcat([[c, -s, 0], [s, c, 0], [0, 0, 1]])
        spin, spin_rate = (ca.vertcat(0, 0, state[k * n + i]) for k in (1, 2))
        acceleration = rotation.T @ carried_to(link.origin)
        carried = rotation.T @ omega
        alpha = rotation.T @ alpha + ca.cross(carried, spin) + spin_rate
        omega = carried + spin
        force = link.mass * carried_to(link.centre)
        gyroscopic = ca.cross(omega, link.inertia @ omega)
        rotations.append(rotation)
        forces.append(force)
        moments.append(link.inertia @ alpha + gyroscopic + ca.cross(link.centre, force))
    for i in range(n - 1, 0, -1):
        passed = rotations[i] @ forces[i]
        forces[i - 1] += passed
        moments[i - 1] += rotations[i] @ moments[i] + ca.cross(links[i].origin, passed)
    return ca.vertcat(*(moment[2] for moment in moments))


def main() -> None:
    links = [read_link(line) for line in sys.stdin]
    state = ca.SX.sym("state", 3 * len(links))
    jacobian = ca.densify(ca.jacobian(ca.cse(torques(links, state)), state))
    generator = ca.CodeGenerator("arm.c")
    generator.add(ca.Function("arm", [state], [jacobian], {"cse": True}))
    sys.stdout.write(generator.dump())


if __name__ == "__main__":
    main()
