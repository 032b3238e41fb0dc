"""The shape of an error in units of its scale: normal, Student's t, or generalised normal."""

from __future__ import annotations

import math

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats

_STEEPEST = 30.0
"""Once a light tail's log density has fallen this far, it goes on as a parabola."""

_CORNER = 1e-4
"""Within this, Laplace's law has the slope and the curvature of a parabola."""


@attrs.frozen
class Tails:
    """Student's t if `freedom` is finite, and otherwise the density `exp(−|z|^power / power)`.

    The power is 1, for Laplace's law, or else at least 2.
    """

    freedom: float = math.inf
    power: float = 2.0

    @property
    def heavy(self) -> bool:
        """Whether large errors fall off only as a power."""
        return self.freedom < math.inf

    @property
    def light(self) -> bool:
        """Whether they are rarer than under the normal law."""
        return self.power > 2

    @property
    def name(self) -> str:
        """The law's name in JSON."""
        others = {1.0: "laplace", 2.0: "normal"}.get(self.power, "generalised-normal")
        return "student-t" if self.heavy else others

    @property
    def information(self) -> float:
        """Fisher's information on the centre, from one error."""
        if self.heavy:
            return (self.freedom + 1) / (self.freedom + 3)
        share = 1 / self.power
        return float(self.power ** (2 - 2 * share) * math.gamma(2 - share) / math.gamma(share))

    @property
    def log_peak(self) -> float:
        """The log density at zero."""
        if self.heavy:
            half = self.freedom / 2
            return math.lgamma(half + 0.5) - math.lgamma(half) - math.log(2 * half * math.pi) / 2
        return -math.log(2 * self.power ** (1 / self.power) * math.gamma(1 + 1 / self.power))

    def terms(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the fall in log density from zero, its slope, and a curvature for Newton steps.

        A heavy tail's true curvature turns negative, so it gives that of a parabola above it.
        """
        if self.heavy:
            weights = (self.freedom + 1) / (self.freedom + z * z)
            return (self.freedom + 1) / 2 * np.log1p(z * z / self.freedom), weights * z, weights
        if self.power == 1:
            weights = 1 / np.maximum(np.abs(z), _CORNER)
            return np.abs(z), weights * z, weights
        if not self.light:
            return z * z / 2, z, np.ones(z.shape)
        sizes = np.minimum(np.abs(z), self.where_fallen(_STEEPEST))
        beyond, powers = np.abs(z) - sizes, sizes ** (self.power - 2)
        curvatures, slopes = (self.power - 1) * powers, powers * sizes
        falls = slopes * (sizes / self.power + beyond) + curvatures * beyond * beyond / 2
        return falls, np.copysign(slopes + curvatures * beyond, z), curvatures

    def tail_terms(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """Do as `terms` does for minus the log of the chance that an error exceeds z."""
        import scipy.special

        if self.heavy:
            logs = np.log(scipy.special.stdtr(self.freedom, -z) + 1e-300)
        elif self.power != 2:
            z = np.clip(z, -self.where_fallen(_STEEPEST), self.where_fallen(_STEEPEST))
            far = scipy.special.gammaincc(1 / self.power, np.abs(z) ** self.power / self.power) / 2
            logs = np.log(np.where(z > 0, far, 1 - far))
        else:
            logs = scipy.special.log_ndtr(-z)
        falls, slopes, _ = self.terms(z)
        hazards = np.exp(self.log_peak - falls - logs)
        return -logs, hazards, np.maximum(hazards * (hazards - slopes), 0.0)

    def where_fallen(self, by: float) -> float:
        """Return the error at which the log density has fallen by so much."""
        if self.heavy:
            return math.sqrt(self.freedom * math.expm1(2 * by / (self.freedom + 1)))
        return float((self.power * by) ** (1 / self.power))

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        """Return independent errors."""
        if self.heavy:
            return rng.standard_t(self.freedom, shape)
        sizes = (self.power * rng.gamma(1 + 1 / self.power, size=shape)) ** (1 / self.power)
        return sizes * rng.uniform(-1, 1, shape)
