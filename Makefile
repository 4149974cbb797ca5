PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS ?= dev,slurm,warp$(shell nvidia-smi -L >/dev/null 2>&1 && echo ,cuda)
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# Only the command line sets these: shells export ENV, and other tools AGENT or SEED.
given = $(if $(filter command line,$(origin $(1))),$($(1)))
EXTRA_ARGS = $(call given,ARGS)
quoted = $(if $(call given,$(1)),'$(subst ','\'',$(value $(1)))')
flag = $(if $(call given,$(1)),--$(2) $(call quoted,$(1)))

.PHONY: help setup train sweep report test test-all test-installs lint bench gpu-check

help:
	@echo "make train ENV=fetch_push [AGENT= REPLAY= TEACHER= PRESET= SEED= ARGS=]"
	@echo "make sweep STUDY=laptop [ARGS=] | report DIR=runs/laptop [ARGS=]"
	@echo "make setup | test | test-all | test-installs | lint | bench [ARGS=] | gpu-check [ARGS=]"

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "acdc-jax needs Python 3.11 or later: set PYTHON=")'
	@echo "Installing into $(VENV), which takes a few minutes" >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(INSTALL) -e '.[$(EXTRAS)]' >&2
	@touch $@

$(VENV)/.peers: $(VENV)/.installed
	$(INSTALL) -e '.[peers]'
	@touch $@

train: setup
	@$(BIN)/acdc train $(call given,ENV) $(call flag,AGENT,agent) $(call flag,REPLAY,replay) \
		$(call flag,TEACHER,teacher) $(call flag,PRESET,preset) $(call flag,SEED,seed) $(EXTRA_ARGS)

sweep: setup
	@$(BIN)/acdc sweep $(call quoted,STUDY) $(EXTRA_ARGS)

report: setup
	@$(BIN)/acdc report $(call quoted,DIR) $(EXTRA_ARGS)

# These tests spend their time compiling, so they ask for less of it. `test-all` compiles as users do.
test: export XLA_FLAGS = --xla_backend_optimization_level=0
test: setup
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow" $(EXTRA_ARGS)

test-all: $(VENV)/.peers
	$(BIN)/pytest -n 2 --dist loadfile $(EXTRA_ARGS)

test-installs:
	.ci/installs

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.peers
	@$(BIN)/acdc bench $(EXTRA_ARGS)

# Named in a recipe, $(MAKE) would run it under `make -n` too.
SET_UP = $(MAKE) --no-print-directory --silent setup
HAS_DEPENDENCIES = import acdc_experiments.commands.gpu_check, mujoco.mjx, gymnasium_robotics

# Where the dependencies are already installed, this runs from the checkout and installs nothing.
gpu-check:
	@export PYTHONPATH="$(CURDIR):$(CURDIR)/envs:$(CURDIR)/experiments$${PYTHONPATH:+:$$PYTHONPATH}"; \
	if test ! -e $(VENV)/.installed && $(PYTHON) -c '$(HAS_DEPENDENCIES)' >/dev/null 2>&1; then \
		$(PYTHON) -m acdc_experiments gpu-check $(EXTRA_ARGS); \
	else \
		$(SET_UP) && $(BIN)/acdc gpu-check $(EXTRA_ARGS); \
	fi
