"""The one routine whose scores the searches rank by and return."""

import math
from typing import Any

import numpy as np

from lanewise._compiler.primitives import significand_bits
from lanewise._operator import Hints, Operator, Typing
from lanewise._ops import norms
from lanewise._ops.builtin import builtin


def exact_score(a: Any, b: Any) -> Any:
    """Narrower types are summed in float64, so the order of summing hardly ever shows."""
    if significand_bits(0.0) == 53:
        return norms.cosine(a, b)
    ab = aa = bb = np.float64(0)
    for i in range(len(a)):
        x, y = np.float64(a[i]), np.float64(b[i])
        ab += x * y
        aa += x * x
        bb += y * y
    return np.float32(0.0 if aa * bb == 0 else ab / math.sqrt(aa * bb))


def _chosen(queries: Any, corpus: Any, index: Any) -> Any:
    return exact_score(queries, corpus[index])


def _chosen_in_full(queries: Any, corpus: Any, index: Any) -> Any:
    return _chosen(queries, corpus, index)


def _pair(x: Any, y: Any, row: Any, col: Any) -> Any:
    return exact_score(x[row], y[col])


def _pair_in_full(x: Any, y: Any, row: Any, col: Any) -> Any:
    return _pair(x, y, row, col)


# One schedule makes float64 sums come in one order too.
SCORING = Hints(in_range=True, schedule="within")


def scoring(
    name: str, signature: str, loop: Any, indices: tuple[int, ...], *outputs: str
) -> Operator:
    typing = Typing("fractional", outputs or None, indices)
    return builtin(name, signature, loop, typing, hints=SCORING)


CHOSEN = scoring("cosine_topk", "(d),(m,d),()->()", _chosen, (2,))
WIDE_CHOSEN = scoring("cosine_topk", "(d),(m,d),()->()", _chosen_in_full, (2,), "wide")
PAIR = scoring("cosine_pairs", "(n,d),(m,d),(),()->()", _pair, (2, 3))
WIDE_PAIR = scoring("cosine_pairs", "(n,d),(m,d),(),()->()", _pair_in_full, (2, 3), "wide")
