# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long test-compose test-lowest lint lock benchmark always

demo: .venv/.installed
	$(BIN)/fedlark run

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

test-long: .venv/.installed-dev
	$(BIN)/pytest -m long

test-compose: .venv/.installed-dev
	$(BIN)/pytest -m compose

# The tests again, on the lowest version of each dependency that pyproject.toml allows.
test-lowest: .venv/pyvenv.cfg
	$(BIN)/python -m venv --clear .venv/lowest
	$(BIN)/python scripts/lowest_versions.py > .venv/lowest/versions.txt
	.venv/lowest/bin/pip install --quiet --constraint .venv/lowest/versions.txt --editable '.[dev]'
	OMP_NUM_THREADS=1 .venv/lowest/bin/pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# As root, on an idle machine. Each peer gets an environment of its own.
benchmark: .venv/.installed-dev .venv/peer-flower .venv/peer-pfl
	$(BIN)/python benchmarks/all.py .venv/peer-flower .venv/peer-pfl

.venv/peer-flower: PEER := 'flwr[simulation]==1.42.0'
.venv/peer-pfl: PEER := pfl==0.6.0
.venv/peer-%: | .venv/pyvenv.cfg
	$(BIN)/python -m venv $@
	$@/bin/pip install --quiet torch==2.13.0 $(PEER) || (rm -r $@ && false)

# Records the versions in .venv. Every build of torch 2.13.0 satisfies the lock.
lock: .venv/.installed-dev
	$(BIN)/pip freeze --exclude fedlark | sed -E 's/^torch([=@ ].*)/torch==2.13.0/' > requirements.lock

# Checks the platform first. A .venv that cannot work, or is not of the PYTHON asked for, is made anew.
.venv/pyvenv.cfg: always
	@$(PYTHON) scripts/environment.py .venv $(if $(filter file,$(origin PYTHON)),,--this-python)

.venv/.installed: pyproject.toml requirements.lock .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/.installed-dev: pyproject.toml requirements.lock .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev,ray]'
	touch $@ .venv/.installed
