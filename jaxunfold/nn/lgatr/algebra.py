"""The spacetime algebra's tables, derived from the metric (+, −, −, −).

Users see the 16 standard blades: 1, e0 … e3, e01, e02, e03, e12, e13, e23, e012 … e123, e0123.
Networks work in a paired basis: the eight blades 1, e_μ and e_0i, and their duals I·blade,
where I = e0123. There a Lorentz-equivariant linear map only mixes channels.
"""

from itertools import combinations
from math import prod

import numpy as np

Blade = tuple[int, ...]

METRIC = (1, -1, -1, -1)
BLADES: list[Blade] = [blade for grade in range(5) for blade in combinations(range(4), grade)]
GROUPS = (2, 8, 6)  # The components of grades 0 and 4, of grades 1 and 3, and of grade 2.


def multiply(left: Blade, right: Blade) -> tuple[int, Blade]:
    """The product of two blades: a sign and a blade."""
    swaps = sum(a > b for a in left for b in right)
    squares = prod(METRIC[axis] for axis in set(left) & set(right))
    return (-1) ** swaps * squares, tuple(sorted(set(left) ^ set(right)))


# Each group's blades and then their duals, each as a sign and a standard blade.
_PAIRED = [
    multiply(factor, blade)
    for blades in (BLADES[:1], BLADES[1:5], BLADES[5:8])
    for factor in ((), BLADES[-1])
    for blade in blades
]
_PLACES = {blade: (sign, place) for place, (sign, blade) in enumerate(_PAIRED)}

STANDARD_INDEX = np.array([BLADES.index(blade) for _, blade in _PAIRED], np.int32)
STANDARD_SIGN = np.array([sign for sign, _ in _PAIRED], np.int8)
# The scalar part of reverse(x) · y is the sum of INNER_SIGN · x · y.
INNER_SIGN = np.array([prod(METRIC[axis] for axis in blade) for _, blade in _PAIRED], np.int8)


def _term(left: int, right: int) -> tuple[int, int, int, int]:
    (left_sign, left_blade), (right_sign, right_blade) = _PAIRED[left], _PAIRED[right]
    sign, blade = multiply(left_blade, right_blade)
    own_sign, place = _PLACES[blade]
    return sign * left_sign * right_sign * own_sign, left, right, place


# The geometric product's 256 terms, as (sign, left element, right element, product's element).
PRODUCT_TERMS = [_term(left, right) for left in range(16) for right in range(16)]
