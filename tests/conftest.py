import gc
import os
import shutil
import tempfile

import pytest
from forcing import forcing
from hypothesis import HealthCheck, settings

from lanewise._compiler import pipeline
from lanewise._compiler.checker import check_program
from lanewise._devices import records

pipeline.after_each_pass.append(lambda name, program: check_program(program, name))
# Tests patch the compiler, which a record of an earlier call would then skip.
records.enabled = False

os.environ["TI_SKIP_VERSION_CHECK"] = "ON"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keep out of the user's cache, unless one is named. Workers and subprocesses inherit it."""
    if "LANEWISE_CACHE_DIR" not in os.environ:
        folder = os.environ["LANEWISE_CACHE_DIR"] = tempfile.mkdtemp(prefix="lanewise-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_finish():
    """Compiling makes much garbage, and each collection would walk all of PyTorch and JAX."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"only GPU tests may skip: {report.longrepr}"
    return report


@pytest.fixture(params=["within", "across"])
def schedule(request):
    with forcing(schedule=request.param):
        yield request.param
