"""The spacetime algebra's tables, derived from the metric (+, −, −, −).

Users see the 16 standard blades: 1, e0 … e3, e01, e02, e03, e12, e13, e23, e012 … e123, e0123.
Networks work in a paired basis: the eight blades 1, e_μ and e_0i, each beside its dual I·blade,
where I = e0123. There a Lorentz-equivariant linear map only mixes channels.
"""

from itertools import combinations
from math import prod

import numpy as np

Blade = tuple[int, ...]

METRIC = (1, -1, -1, -1)
BLADES: list[Blade] = [blade for grade in range(5) for blade in combinations(range(4), grade)]
GROUPS = (1, 4, 3)  # Pairs of grades (0, 4), (1, 3) and (2, 2).


def multiply(left: Blade, right: Blade) -> tuple[int, Blade]:
    """The product of two blades: a sign and a blade."""
    swaps = sum(a > b for a in left for b in right)
    squares = prod(METRIC[axis] for axis in set(left) & set(right))
    return (-1) ** swaps * squares, tuple(sorted(set(left) ^ set(right)))


# Element 2a is blade a and element 2a + 1 is its dual, each as a sign and a standard blade.
_PAIRED = [each for blade in BLADES[:8] for each in ((1, blade), multiply(BLADES[-1], blade))]
_PLACES = {blade: (sign, place) for place, (sign, blade) in enumerate(_PAIRED)}

STANDARD_INDEX = np.array([BLADES.index(blade) for _, blade in _PAIRED])
STANDARD_SIGN = np.array([sign for sign, _ in _PAIRED], np.int8)
# The scalar part of reverse(x) · y is the sum of INNER_SIGN · x · y.
INNER_SIGN = np.array([prod(METRIC[axis] for axis in blade) for _, blade in _PAIRED], np.int8)


def _product_terms() -> list[list[tuple[int, int, int]]]:
    terms: list[list[tuple[int, int, int]]] = [[] for _ in _PAIRED]
    for left, (left_sign, left_blade) in enumerate(_PAIRED):
        for right, (right_sign, right_blade) in enumerate(_PAIRED):
            sign, blade = multiply(left_blade, right_blade)
            own_sign, place = _PLACES[blade]
            terms[place].append((sign * left_sign * right_sign * own_sign, left, right))
    return terms


# For each element of a geometric product, its 16 terms as (sign, left element, right element).
PRODUCT_TERMS = _product_terms()
