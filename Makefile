PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run test test-slow test-peers test-newest lint types layers unit browser clang bytecode build/site

run: bytecode
	$(BIN)/bench run --problem trimap --backend all

# mypy uses one core, so the tests start beside it.
test: $(INSTALLED)
	$(MAKE) --jobs 2 --no-print-directory lint layers types unit

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: build/site
	cd build/site && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p gradmark

layers: build/site
	cd build/site && ../../$(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml

unit: bytecode browser
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# Every cell starts an interpreter, which may be set to write no bytecode itself.
bytecode: $(INSTALLED)
	$(BIN)/python -m compileall -q acceleration backends compiler diagnostics harness problems reports results

# The report's tests drive a real Chromium. Where we are root on Debian, as in CI, it is installed.
browser: $(INSTALLED)
	@$(BIN)/python tests/browser.py || { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq -y chromium; } \
		|| echo "No Chromium, so the tests that need it will be skipped: install it, or set CHROMIUM."

# It builds Inductor's kernels in a third of g++'s time. It waits for `browser`, which may hold apt.
clang: browser
	@command -v clang++ >/dev/null || { [ "$$(id -u)" = 0 ] && apt-get update -qq \
		&& apt-get install -qq -y --no-install-recommends clang libomp-dev lld; } \
		|| echo "No Clang, so the slow tests will take longer: install clang, libomp-dev and lld."

# What takes minutes, and every script in benchmarks/ at a tiny size.
test-slow: bytecode browser clang
	WITH_CLANG=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

# The whole conformance suite on PyTensor, Enzyme, CasADi and TensorFlow. CI does not call it.
test-peers: bytecode
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m peers tests/backends/peers

# A short set on the newest Python and JAX, in an environment of its own.
test-newest:
	PYTHON=$(PYTHON) .ci/newest

# mypy and import-linter cannot follow an editable install's folder mapping, so they get a built one.
build/site: $(INSTALLED)
	rm -rf build
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --no-compile --target $@ .

$(INSTALLED): pyproject.toml constraints.txt
	[ -x $(BIN)/python ] || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[all,dev]'
	@# pip would compile them on one core. Some libraries ship tests, and files that do not compile.
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x /tests/ .venv/lib || true
	touch $@
