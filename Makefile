PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo serve test test-quick check check-js docs bench image-test

demo: .venv/installed  ## Repair a recording through the service: FILE=…, or a simulated one.
	$(BIN)/python -m nasion_service.demo $(if $(FILE),"$$FILE")

serve: .venv/installed
	$(BIN)/nasion serve

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup

test-quick: .venv/installed-dev  ## Those that need no Ray, browser or server, and take little time.
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup -m 'not slow'

check: .venv/installed-dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev  ## The manual as a site, in site/. A broken link fails it.
	rm -rf build/manual && mkdir -p build/manual
	cp -R README.md CHANGELOG.md docs examples build/manual
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

check-js: node_modules  ## Needs npm.
	npx eslint service/nasion_service/web

bench: .venv/installed-dev  ## QUICK=1 shortens it.
	set -e; for name in files sizes live pipeline store study network; do \
		$(BIN)/python -m benchmarks.$$name $(if $(QUICK),--quick); done
	$(BIN)/python -m benchmarks.dataset

image-test:  ## Build the image and repair a recording in it. ENGINE=docker or buildah chooses.
	deploy/image-test

.env:  ## The tokens of docker compose.
	umask 077 && $(PYTHON) -c "import secrets; [print(f'{name}={secrets.token_hex(32)}') \
		for name in ('NASION_TOKEN', 'RAY_AUTH_TOKEN', 'NASION_S3_SECRET')]" > $@

node_modules: package.json
	npm install --silent --no-package-lock --no-audit --no-fund
	touch $@

.venv/installed: pyproject.toml
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and \
		'nasion needs Python 3.11 or later: run make with PYTHON=python3.11')"
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
