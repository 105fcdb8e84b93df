"""Times code in a new process, where nothing is imported or compiled yet."""

import os
import subprocess
import sys

_SCRIPT = """
import time
import numpy as np
{setup}
start = time.perf_counter()
{timed}
print(time.perf_counter() - start)
"""


def in_new_process(setup: str, timed: str, cache: str) -> float:
    script = _SCRIPT.format(setup=setup, timed=timed)
    environment = {**os.environ, "LANEWISE_CACHE_DIR": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return float(subprocess.check_output([sys.executable, "-c", script], env=environment))
