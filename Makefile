PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP = $(BIN)/python -m pip --disable-pip-version-check
INSTALL = $(PIP) install --quiet -c constraints.txt
PACKAGES = $(PIP) list --format=freeze
COMPILER := $(VENV)/gpu-compile

comma := ,
cuda_in = $(filter cuda cuda12,$(subst $(comma), ,$(1)))
INSTALLED := $(shell cat $(VENV)/.installed 2>/dev/null)
ifeq ($(origin EXTRAS),undefined)
# A machine with no card, such as a cluster's login node, keeps the CUDA that another installed.
CUDA := $(or $(shell $(PYTHON) -I envs/acdc_envs/machine/cuda.py 2>/dev/null),$(call cuda_in,$(INSTALLED)))
# Warp's wheel is built for CUDA 13.
EXTRAS := datasets,dev,onnx,slurm$(if $(filter cuda12,$(CUDA)),,$(comma)warp)$(addprefix $(comma),$(CUDA))
endif
RIVAL_of_cuda := jax.cuda12.plugin
RIVAL_of_cuda12 := jax.cuda13.plugin
RIVAL = $(RIVAL_of_$(call cuda_in,$(EXTRAS)))

# Only the command line sets these: shells export ENV, and other tools AGENT or SEED.
given = $(if $(filter command line,$(origin $(1))),$($(1)))
EXTRA_ARGS = $(call given,ARGS)
quoted = $(if $(call given,$(1)),'$(subst ','\'',$(value $(1)))')
flag = $(if $(call given,$(1)),--$(2) $(call quoted,$(1)))

.PHONY: help setup setup-gpu-compile train sweep report test test-all test-installs lint bench
.PHONY: docs wheels gpu-check gpu-compile extras-changed

help:
	@echo "make train ENV=fetch_push [AGENT= REPLAY= TEACHER= PRESET= SEED= ARGS=]"
	@echo "make sweep STUDY=laptop [ARGS=] | report DIR=runs/laptop [ARGS=]"
	@echo "make gpu-check [ARGS=] | gpu-compile ARGS=fetch_push | bench [ARGS=]"
	@echo "make wheels [NODE= NODE_PYTHON= NODE_ARCH= EXTRAS= SMALL=1], and on the node WHEELS=wheels"
	@echo "make setup [EXTRAS=] | setup-gpu-compile | test | test-all | test-installs | lint | docs"

# The machine's own Python, with the checkout and any packed wheels before its packages.
PACK = $(call given,WHEELS)
UNPACKED := $(abspath $(VENV))/unpacked
SOURCES = $(CURDIR):$(CURDIR)/envs:$(CURDIR)/experiments$(if $(PACK),:$(UNPACKED))
OWN_PYTHON = PYTHONPATH="$(SOURCES)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON)
ACDC = $(if $(PACK),$(OWN_PYTHON) -m acdc_experiments,$(BIN)/acdc)

setup: $(VENV)/$(if $(PACK),.unpacked,.installed)

$(VENV)/.unpacked: $(wildcard $(PACK)/*.whl)
	$(if $^,,$(error $(PACK) holds no wheels: `make wheels` packs them))
	@rm -rf "$(UNPACKED)"
	@$(PYTHON) -m pip install --quiet --no-index --no-deps --target "$(UNPACKED)" $^ >&2
	@touch $@

wheels:
	@PYTHON='$(PYTHON)' NODE=$(call quoted,NODE) SMALL=$(call quoted,SMALL) \
		NODE_PYTHON=$(or $(call quoted,NODE_PYTHON),3.12) \
		NODE_ARCH=$(or $(call quoted,NODE_ARCH),x86_64) EXTRAS=$(or $(call quoted,EXTRAS),cuda) .ci/wheels

ifneq ($(EXTRAS),$(INSTALLED))
$(VENV)/.installed: extras-changed
endif

# CUDA 12's and 13's packages overwrite each other's files, so a swap first removes them all.
$(VENV)/.installed: pyproject.toml constraints.txt
	$(if $(word 2,$(call cuda_in,$(EXTRAS))),$(error EXTRAS may hold cuda or cuda12 but not both))
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "acdc-jax needs Python 3.11 or later: set PYTHON=")'
	@echo "Installing $(EXTRAS) into $(VENV), which takes a few minutes" >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@rm -rf "$(COMPILER)"
	@if test -n '$(RIVAL)' && $(PACKAGES) | grep -q '^$(RIVAL)=='; then \
		rm -f $@ && $(PIP) uninstall --quiet --yes \
			$$($(PACKAGES) | grep -E '^(jax.cuda|nvidia|warp.lang)' | cut -d= -f1) >&2; \
	fi
	@$(INSTALL) -e '.[$(EXTRAS)]' >&2
	@echo '$(EXTRAS)' >$@

setup-gpu-compile: $(COMPILER)/.installed

# The gpu-compile extra, off the usual path. A CUDA plugin that is already installed serves instead.
$(COMPILER)/.installed: $(VENV)/.installed
	@if test "$$(uname)" = Linux && ! $(PACKAGES) | grep -q '^jax.cuda[0-9]*.plugin=='; then \
		echo "Installing XLA's CUDA compiler into $(COMPILER), a download of 220 MB" >&2; \
		jax=$$($(PACKAGES) | sed -n 's/^jax==//p'); \
		$(INSTALL) --no-deps --upgrade --target $(COMPILER) \
			jax-cuda12-plugin==$$jax jax-cuda12-pjrt==$$jax nvidia-cuda-nvcc-cu12 >&2; \
	fi
	@mkdir -p $(COMPILER) && touch $@

$(VENV)/.peers: $(VENV)/.installed
	$(INSTALL) -e '.[peers]'
	@touch $@

$(VENV)/.docs: $(VENV)/.installed
	$(INSTALL) -e '.[docs]'
	@touch $@

train: setup
	@$(ACDC) train $(call given,ENV) $(call flag,AGENT,agent) $(call flag,REPLAY,replay) \
		$(call flag,TEACHER,teacher) $(call flag,PRESET,preset) $(call flag,SEED,seed) $(EXTRA_ARGS)

sweep: setup
	@$(ACDC) sweep $(call quoted,STUDY) $(EXTRA_ARGS)

report: setup
	@$(ACDC) report $(call quoted,DIR) $(EXTRA_ARGS)

# These tests spend their time compiling, so they ask for less of it. `test-all` compiles as users do.
# XLA's older code generator is twice as quick, and only jax 0.10 still has it.
test: setup
	XLA_FLAGS="--xla_backend_optimization_level=0 $$($(PACKAGES) | \
		sed -n 's/^jax==0\.10\..*/--xla_cpu_use_fusion_emitters=false/p')" \
		$(BIN)/pytest -n 2 --dist loadfile -m "not slow" $(EXTRA_ARGS)

test-all: $(VENV)/.peers setup-gpu-compile
	$(BIN)/pytest -n 2 --dist loadfile $(EXTRA_ARGS)

test-installs:
	.ci/installs

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A broken link is a warning, and any warning fails the build.
docs: $(VENV)/.docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . site
	@cp site/README.html site/index.html && echo "Open site/index.html"

bench: $(VENV)/.peers
	@$(BIN)/acdc bench $(EXTRA_ARGS)

gpu-compile: setup-gpu-compile
	@PYTHONPATH="$(abspath $(COMPILER))$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(BIN)/acdc gpu-compile $(EXTRA_ARGS)

# Named in a recipe, $(MAKE) would run it under `make -n` too.
SET_UP = $(MAKE) --no-print-directory --silent setup
HAS_DEPENDENCIES = import acdc_experiments.commands.gpu_check, mujoco.mjx, gymnasium_robotics

# Where the dependencies are already installed, this runs from the checkout and installs nothing.
gpu-check:
	@if test -z '$(PACK)' -a ! -e $(VENV)/.installed && \
		$(OWN_PYTHON) -c '$(HAS_DEPENDENCIES)' >/dev/null 2>&1; then \
		$(OWN_PYTHON) -m acdc_experiments gpu-check $(EXTRA_ARGS); \
	else \
		$(SET_UP) && $(ACDC) gpu-check $(EXTRA_ARGS); \
	fi
