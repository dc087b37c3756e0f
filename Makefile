PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run test test-slow lint types layers unit build/site

run: $(INSTALLED)
	$(BIN)/bench run --problem trimap --backend all

test: lint types layers unit

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: build/site
	cd build/site && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p gradmark

layers: build/site
	cd build/site && ../../$(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml

unit: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-slow: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 -m slow

# mypy and import-linter cannot follow an editable install's folder mapping, so they get a built one.
build/site: $(INSTALLED)
	rm -rf build
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --no-compile --target $@ .

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	touch $@
