"""Which of many like cases `make test` runs. `make soak` runs the rest."""

import os

import pytest

# Every size and type, where even the soak takes only some of the combinations.
FULL = bool(os.environ.get("LANEWISE_CUDA_FULL"))


def one_in(step, cases, first=0):
    return [
        pytest.param(
            *(case if type(case) is tuple else [case]),
            marks=() if number % step == first else pytest.mark.soak,
        )
        for number, case in enumerate(cases)
    ]
