"""Linear multistep schemes."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from numgp.schemes.coefficients import TOLERANCE, Array, bounded_on_left_half_plane, coefficients, store_read_only


@dataclass(frozen=True, eq=False, init=False)
class Multistep:
    """The scheme sum_j alpha_j u^{n-j} = dt sum_j beta_j f(u^{n-j}), newest step first.

    Both are padded with zeros to the shape (steps + 1,) and scaled so that alpha[0] = 1.
    """

    alpha: Array = field(repr=False)
    beta: Array = field(repr=False)
    name: str

    def __init__(self, alpha: ArrayLike, beta: ArrayLike, name: str = "multistep") -> None:
        alpha, beta = coefficients(alpha, "alpha", 1), coefficients(beta, "beta", 1)
        if alpha[0] == 0:
            raise ValueError(f"alpha[0] multiplies the newest step and must not be 0; received {alpha.tolist()}")
        length = max(alpha.size, beta.size)
        alpha, beta = (np.pad(row / alpha[0], (0, length - row.size)) for row in (alpha, beta))
        store_read_only(self, alpha=alpha, beta=beta)
        object.__setattr__(self, "name", name)
        if self.steps == 0 or self.order < 1:
            raise ValueError(
                "a consistent scheme has sum(alpha) = 0 and sum(beta) = -sum(j * alpha[j]), newest step first; "
                f"received alpha = {alpha.tolist()}, beta = {beta.tolist()}, scaled to alpha[0] = 1"
            )
        for root in np.roots(alpha):
            repeated = abs(np.polyval(np.polyder(alpha), root)) < 1e-6
            if abs(root) > (1 - 1e-6 if repeated else 1 + TOLERANCE):
                raise ValueError(
                    "the scheme is not zero-stable, so it diverges at every step size: the roots of alpha must lie in "
                    f"the unit disc and be simple on its edge; {alpha.tolist()} has the "
                    f"{'repeated ' * int(repeated)}root {root:.4g}"
                )

    @property
    def steps(self) -> int:
        return self.alpha.size - 1

    @cached_property
    def order(self) -> int:
        """The highest degree up to which the scheme is exact for polynomials u(t)."""
        times, dt = np.linspace(1, -1, self.steps + 1, retstep=True)  # centred, which keeps the powers well scaled
        for degree in range(2 * self.steps + 1):
            slopes = degree * times ** max(degree - 1, 0)
            terms = np.concatenate([self.alpha * times**degree, -abs(dt) * self.beta * slopes])
            if abs(terms.sum()) > TOLERANCE * np.abs(terms).sum():
                return degree - 1
        return 2 * self.steps

    def amplification(self, z: ArrayLike) -> Array:
        """The largest modulus of a root of sum_j (alpha_j - z beta_j) r^{steps - j}, in the shape of z."""
        polynomial = self.alpha - np.asarray(z, dtype=complex)[..., None] * self.beta
        at_pole = polynomial[..., :1] == 0
        companion = np.tile(np.eye(self.steps, k=-1, dtype=complex), (*polynomial.shape[:-1], 1, 1))
        companion[..., 0, :] = -polynomial[..., 1:] / np.where(at_pole, 1, polynomial[..., :1])
        return np.where(at_pole, np.inf, np.abs(np.linalg.eigvals(companion))).max(axis=-1)

    @cached_property
    def a_stable(self) -> bool:
        """Whether no decaying mode grows, at any step."""
        return bounded_on_left_half_plane(self.amplification, self.beta[:1])
