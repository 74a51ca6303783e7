# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long test-compose lint lock benchmark

demo: .venv/.installed
	$(BIN)/fedlark run

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

test-long: .venv/.installed-dev
	$(BIN)/pytest -m long

test-compose: .venv/.installed-dev
	$(BIN)/pytest -m compose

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
.venv/peer-%:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet torch==2.13.0 $(PEER) || (rm -r $@ && false)

# Records the versions in .venv. Every build of torch 2.13.0 satisfies the lock.
lock: .venv/.installed-dev
	$(BIN)/pip freeze --exclude fedlark | sed -E 's/^torch([=@ ].*)/torch==2.13.0/' > requirements.lock

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/.installed-dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev,ray]'
	touch $@ .venv/.installed
