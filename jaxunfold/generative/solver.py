"""Fixed-step ODE solvers that carry noise at t = 1 to a sample at t = 0."""

from collections.abc import Callable
from typing import Any, ClassVar

import diffrax
import jax
import numpy as np
from jaxtyping import Array

from jaxunfold.config.generative import Solver


class RungeKutta4(diffrax.AbstractERK):
    """The classical method, which the paper uses and diffrax lacks."""

    tableau: ClassVar[diffrax.ButcherTableau] = diffrax.ButcherTableau(
        a_lower=(np.array([0.5]), np.array([0.0, 0.5]), np.array([0.0, 0.0, 1.0])),
        b_sol=np.array([1, 2, 2, 1]) / 6,
        b_error=np.zeros(4),
        c=np.array([0.5, 0.5, 1.0]),
    )
    interpolation_cls: ClassVar[Callable[..., Any]] = (
        diffrax.ThirdOrderHermitePolynomialInterpolation.from_k
    )

    def order(self, terms: Any) -> int:
        return 4


_METHODS: dict[str, Any] = {
    "euler": diffrax.Euler(),
    "midpoint": diffrax.Midpoint(scan_kind="lax"),
    "rk4": RungeKutta4(scan_kind="lax"),
}


def solve(velocity: Callable[[Array, Array], Array], noise: Array, solver: Solver) -> Array:
    """x(0) where dx/dt = velocity(x, t) and x(1) = noise.

    Steps end at t = (k / steps) ** warp: a narrow posterior takes its shape only near t = 0.
    """
    times = (np.linspace(1, 0, solver.steps + 1) ** solver.warp).astype(np.float32)
    term = diffrax.ODETerm(lambda t, x, _: velocity(x, t))  # type: ignore[arg-type]
    method = _METHODS[solver.method]

    # Stepped here, since the checks in `diffeqsolve` put host callbacks into the program.
    def step(carry: tuple[Array, Any], span: Any) -> tuple[tuple[Array, Any], None]:
        x, _, _, state, _ = method.step(term, *span, carry[0], None, carry[1], made_jump=False)
        return (x, state), None

    state = method.init(term, times[0], times[1], noise, None)
    return jax.lax.scan(step, (noise, state), (times[:-1], times[1:]))[0][0]
