PYTHON ?= python3
# Without bytecode, every process that a test starts would compile PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test soak bench public gpu platforms

# Each target has its own environment, named for its extra.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

test: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	.venv-test/bin/pytest -q -n auto --dist worksteal

# PyPI has only a CUDA build of the oldest PyTorch that we support. The soak leaves out two tests
# there: it cannot keep a call out of CUDA graphs, nor open the files that newer versions export.
.venv-oldest-torch/ready: pyproject.toml
	micromamba create --quiet --yes --prefix ./$(@D) --channel conda-forge python=3.11 pytorch-cpu=2.6.0 pip
	$(@D)/bin/python -m pip install --quiet --no-compile --editable . pytest hypothesis scipy
	touch $@

# Results are kept in build/soak, and a run that was stopped goes on from there.
soak: .venv-soak/ready .venv-oldest-torch/ready
	.venv-soak/bin/pytest -q -n auto --dist worksteal -m soak
	.venv-oldest-torch/bin/python -m pytest -q tests/hosts/torch -m "not gpu" -k "not cuda_graphs and not 0_1_0"
	.venv-soak/bin/python -m soak.programs
	.venv-soak/bin/python -m soak.planted
	.venv-soak/bin/python -m soak.mutants
	PYTHONPATH=tests .venv-soak/bin/python -m soak.math_accuracy
	LANEWISE_CUDA_FULL=1 LANEWISE_FUZZ_PROGRAMS=600 .venv-soak/bin/pytest -q -m "" tests/devices/cuda/test_cuda_optimised.py

# ISPC, and the LLVM that Dr.Jit needs, are not on PyPI. Without them the report says what is missing.
.venv-ispc:
	-micromamba create --quiet --yes --prefix ./$@ --channel conda-forge ispc libllvm19

bench: .venv-bench/ready .venv-ispc
	.venv-bench/bin/python -m benchmarks

public: .venv-public/ready
	.venv-public/bin/python -m benchmarks.public

# For a machine that already has NumPy, CuPy, PyTorch and pytest.
gpu:
	PYTHONPATH=src $(PYTHON) -m benchmarks.gpu

# It needs micromamba, qemu-user and Wine; see docs/platforms.md.
PLATFORMS ?= oldest newest windows aarch64
platforms:
	failed=; for name in $(PLATFORMS); do PYTHON=$(PYTHON) scripts/platforms.sh $$name || failed="$$failed $$name"; done; \
	echo "failed:$${failed:- none}"; test -z "$$failed"
