"""Fixed-step ODE solvers that carry noise at t = 1 to a sample at t = 0."""

from collections.abc import Callable
from typing import Any, ClassVar

import diffrax
import jax.numpy as jnp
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


_METHODS = {"euler": diffrax.Euler, "midpoint": diffrax.Midpoint, "rk4": RungeKutta4}


def solve(velocity: Callable[[Array, Array], Array], noise: Array, solver: Solver) -> Array:
    """x(0) where dx/dt = velocity(x, t) and x(1) = noise.

    Steps end at t = (k / steps) ** warp: a narrow posterior takes its shape only near t = 0.
    """
    times = np.linspace(1, 0, solver.steps + 1) ** solver.warp
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, x, _: velocity(x, t)),  # type: ignore[arg-type]
        _METHODS[solver.method](),
        t0=1.0,
        t1=0.0,
        dt0=None,
        y0=noise,
        stepsize_controller=diffrax.StepTo(jnp.asarray(times)),
        max_steps=solver.steps,
        adjoint=diffrax.ForwardMode(),
        throw=False,  # Throwing costs a host callback; callers check that the result is finite.
    )
    return solution.ys[-1]
