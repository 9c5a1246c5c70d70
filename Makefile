VENV ?= .venv
EXTRAS ?= dev
BACKENDS ?= tensorflow jax torch
BIN := $(VENV)/bin
COMMA := ,

# The tests spend most of their time tracing and compiling on one core, so two single-threaded
# workers fill two cores. Each takes about 3 GB.
PYTEST := TF_NUM_INTRAOP_THREADS=1 OMP_NUM_THREADS=1 \
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-quick lint docs benchmark install

demo: install
	$(BIN)/keras-wiener compress --out runs/demo --overwrite

# TensorFlow runs every test. JAX and PyTorch run those of the filters, losses and metrics.
test: override EXTRAS += $(filter-out tensorflow,$(BACKENDS))
test: install
	for name in $(BACKENDS); do KERAS_BACKEND=$$name $(PYTEST) || exit 1; done

test-quick: install
	$(PYTEST) -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p keras_wiener -p keras_wiener_applications
	$(BIN)/lint-imports

docs: install
	$(BIN)/python scripts/generate_api_reference.py

benchmark: override EXTRAS += benchmarks
benchmark: install
	for name in loss_speed loss_memory training_step cost_by_size data_memory \
		neighbors_speed correlator_speed diffusion_speed radon_speed tv_speed interfaces; do \
		$(BIN)/python benchmarks/$$name.py || exit 1; \
	done
	for name in jax torch; do KERAS_BACKEND=$$name $(BIN)/python benchmarks/loss_speed.py || exit 1; done

# A strict editable install links each file, so that mypy can follow `applications/` under its
# installed name. It is repeated when the extras, pyproject.toml or the list of files change.
SOURCES := $(shell find keras_wiener applications -name '*.py' -o -name '*.html' | sort)
EXTRA_LIST = $(subst $() ,$(COMMA),$(sort $(subst $(COMMA), ,$(EXTRAS))))
CHECKSUM = $(shell echo $(CURDIR) $(EXTRA_LIST) $(SOURCES) | cat - pyproject.toml | cksum)

install:
	@PYTHON="$(PYTHON)" sh scripts/create_venv.sh "$(VENV)"
	@if ! grep -qsx "$(CHECKSUM)" $(VENV)/.installed; then \
		echo "Installing .[$(EXTRA_LIST)] into $(VENV)" && \
		$(BIN)/python -m pip install --quiet --editable ".[$(EXTRA_LIST)]" \
			--config-settings editable_mode=strict && \
		echo "$(CHECKSUM)" > $(VENV)/.installed; \
	fi
