# Each target does its own set-up, and repeats only what is out of date. `make` lists them.

PYTHON ?= python3
VENV ?= .venv
# The CUDA kernels take minutes to compile, so they are left out where there is no NVIDIA driver to run them.
export MA_CUDA ?= $(if $(shell command -v nvidia-smi),AUTO,OFF)
export PATH := $(abspath $(VENV))/bin:$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell getconf _NPROCESSORS_ONLN)

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
ENGINE = build/engine-$(shell $(BIN)/python -c 'import sys; print(sys.implementation.cache_tag)')
FIND_TOOLS := -DCMAKE_PREFIX_PATH="$(CURDIR)/.tools/gtest/usr;$(CURDIR)/.tools/nlohmann_json/usr"
CONFIGURE_TESTS := scripts/with-tool gtest scripts/with-tool nlohmann_json $(BIN)/cmake -S . -DMA_TESTS=ON $(FIND_TOOLS)
# Test processes run side by side, so each takes one thread unless it asks for more.
SIDE_BY_SIDE := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE
PYTEST := $(SIDE_BY_SIDE) $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

.NOTPARALLEL:
.PHONY: help demo test dist test-install record-api lab docs figures lint sanitize stream example clean engine install dev export test-notebooks test-python test-cpp test-jupyter

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1|\2/p' Makefile | awk -F'|' '{printf "%-21s %s\n", $$1, $$2}'

# The steps of the set-up run under $(LOG), which for the demo shows a step's log only if it fails.
LOG :=
demo: LOG := scripts/quietly
demo: install ## train on simulated ticks, print the scores and write outputs/demo/report.html
	@$(BIN)/ma-transformer run --out outputs/demo

test: test-notebooks test-python test-cpp ## all three of the following

test-notebooks: export stream ## run every notebook
	$(SIDE_BY_SIDE) $(BIN)/nbdev_test

test-python: export ## pytest; the GPU tests skip without a GPU
	$(PYTEST) tests

test-cpp: engine ## GoogleTest, which also runs the C++ example
	@$(CONFIGURE_TESTS) -B $(ENGINE)
	$(BIN)/cmake --build $(ENGINE)
	$(BIN)/ctest --test-dir $(ENGINE) --output-on-failure --no-tests=error

test-jupyter: export stream ## run every notebook again, each in a Jupyter kernel of its own
	$(PYTEST) --nbval-lax --nbval-current-env nbs

sanitize: $(VENV)/.build-tools ## GoogleTest under AddressSanitizer and UndefinedBehaviorSanitizer
	@$(CONFIGURE_TESTS) -B build/sanitize -DMA_SANITIZE=ON -DMA_CUDA=OFF -DMA_PYTHON=OFF
	$(BIN)/cmake --build build/sanitize
	UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
		$(BIN)/ctest --test-dir build/sanitize --output-on-failure --no-tests=error

stream: engine ## the library for C++; then: c++ program.cpp @build/ma_stream.flags
	@scripts/with-tool nlohmann_json $(BIN)/cmake -S . -B $(ENGINE) -DMA_STREAM=ON $(FIND_TOOLS)
	$(BIN)/cmake --build $(ENGINE) --target ma_stream
	cp $(ENGINE)/ma_stream.flags build/

example: $(VENV)/.build-tools ## build the C++ stream and its examples, and run each on a small stored file
	@scripts/with-tool nlohmann_json $(BIN)/cmake -S . -B build/stream -DMA_STREAM=ON -DMA_CUDA=OFF $(FIND_TOOLS)
	$(BIN)/cmake --build build/stream
	build/stream/ma_replay tests/python/model/version_1.safetensors tests/python/stream/version_1.csv > build/stream/forecasts.csv
	build/stream/ma_feed tests/python/model/version_1.safetensors < tests/python/data/fixtures/databento-mbp-1.v3.dbn

dist: $(VENV)/.build-tools ## build the sdist, and from it the wheel, into dist/
	$(INSTALL) build
	rm -rf dist *.egg-info
	$(BIN)/python -m build

test-install: dist ## install FROM="wheel sdist git" into new environments, and run on SAMPLE=file in each
	scripts/check-install $(if $(SAMPLE),--sample "$(SAMPLE)") $(if $(EMULATE),--emulate $(EMULATE)) $(FROM)

lab: dev ## open the notebooks in JupyterLab
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) nbs/index.ipynb

docs: export ## render the notebooks to _docs/index.html, and check the pages
	$(BIN)/python scripts/docs_arguments.py
	rm -rf _proc
	$(BIN)/python scripts/docs_sidebar.py
	@PYTHONPATH="$(CURDIR)/scripts" scripts/with-tool quarto $(BIN)/nbdev_proc_nbs
	@scripts/with-tool quarto $(BIN)/python scripts/docs_render.py
	$(BIN)/python scripts/docs_check.py
	scripts/with-tool chromium $(BIN)/python scripts/docs_width.py
	@echo "The site is in _docs/index.html. Its search needs a server: python3 -m http.server -b localhost -d _docs"

DRAWN := $(wildcard nbs/guide/benchmarks/*.ipynb nbs/guide/findings/*.ipynb) nbs/blocks/int4/414_tradeoffs.ipynb
figures: export ## draw the measured figures of the docs and the README again, from the files in benchmarks/results/
	$(BIN)/python -m benchmarks.headlines README.md
	$(BIN)/jupyter nbconvert --to notebook --execute --inplace --ExecutePreprocessor.record_timing=False $(DRAWN)
	for page in $(DRAWN); do $(BIN)/nbdev_clean --fname $$page || exit; done

lint: dev ## formatting, types, layers, the engine's stubs, and that the modules match the notebooks
	scripts/check-exports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	find csrc examples tests -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh' | xargs $(BIN)/clang-format --dry-run --Werror
	$(BIN)/lint-imports
	PYTHONPATH="$(CURDIR)" $(BIN)/mypy
	PYTHONPATH="$(CURDIR)" $(BIN)/python -m mypy.stubtest ma_core

record-api: export ## add new public names to tests/promises/public_api.txt
	$(BIN)/python tests/promises/surface.py

export: dev ## write ma_transformer/ from the notebooks
	$(BIN)/nbdev_export

clean: ## remove what was compiled or rendered; keep .venv, .tools and outputs
	rm -rf build dist _docs _proc ma_core.*.so

install: engine $(VENV)/.package ## the package and its engine in .venv, without the development tools

dev: install $(VENV)/.dev-tools

engine: $(VENV)/.build-tools
	@echo "Building the engine with MA_CUDA=$(MA_CUDA), which takes some minutes the first time"
	@$(LOG) $(BIN)/python setup.py --quiet build_ext --inplace

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or newer is needed. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)" >&2; exit 1; }
	@echo "Creating $(VENV)"
	@$(LOG) $(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.build-tools: pyproject.toml | $(BIN)/python
	@echo "Installing the build tools"
	@$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' > $@.txt
	@$(LOG) $(INSTALL) --requirement $@.txt
	@touch $@

$(VENV)/.package: settings.ini setup.py constraints.txt | $(VENV)/.build-tools
	@echo "Installing the package, with PyTorch and its other dependencies"
	@$(LOG) $(INSTALL) --no-build-isolation --editable .
	@touch $@

$(VENV)/.dev-tools: requirements-dev.txt constraints.txt | $(VENV)/.package
	$(INSTALL) --requirement requirements-dev.txt
	@touch $@
