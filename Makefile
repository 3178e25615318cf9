PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
READY := .venv/.installed
DEV := .venv/.developing
PEERS := .venv-peers/.installed
LABEL := .venv-label/.installed

.PHONY: install environments demo test test-slow lint package label results bench

install: $(READY)

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c requirements.txt torch -e ".[dicom-seg]"
	touch $@

$(DEV): $(READY)
	$(BIN)/python -m pip install --quiet -c requirements.txt -e ".[dev]"
	touch $@

# What we are measured against. It sees .venv's packages, and keeps its own out of there: they slow MONAI's import.
$(PEERS): tools/requirements-peers.txt $(DEV)
	$(PYTHON) -m venv .venv-peers
	$(BIN)/python -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" \
		> "$$(.venv-peers/bin/python -c 'import site; print(site.getsitepackages()[0])')/project.pth"
	.venv-peers/bin/python -m pip install --quiet -r $<
	touch $@

# MONAI Label needs an older pydicom. The package itself is removed again, so that an archive must bring its own.
$(LABEL): $(READY)
	$(BIN)/python tools/share_torch.py .venv-label
	grep -v '^pydicom=' requirements.txt > .venv-label/constraints.txt
	.venv-label/bin/python -m pip install --quiet -c .venv-label/constraints.txt ".[label]"
	.venv-label/bin/python -m pip install --quiet --no-deps monailabel==0.8.5 pydicom-seg==0.4.1 torchvision==0.28.0
	.venv-label/bin/python -m pip uninstall --quiet --yes multirater
	touch $@

environments: $(DEV) $(LABEL) $(PEERS)

demo: $(READY)
	$(BIN)/multirater demo

test: $(DEV)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 -m "not slow"

# The tutorial; packaging and exports; the wheel, the archives and MONAI Label, each in an environment of its own;
# killed processes; a real browser.
# tests/peers needs libraries that slow MONAI's import, and so are kept out of .venv.
test-slow: environments
	OMP_NUM_THREADS=1 .venv-peers/bin/python -m pytest -q tests/peers
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile -m slow

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The shipped bundles, or ARGS=MINE for your own; see docs/sharing.md.
package: $(DEV)
	$(BIN)/multirater package $(ARGS)

# ARGS="--studies SCANS --bundles omba_unet_liver3d"; see docs/monai-label.md.
label: $(LABEL)
	PYTHONPATH=$(CURDIR)/shared .venv-label/bin/python -m multirater label $(ARGS)

# Needs MULTIRATER_DATA; see docs/results.md. ARGS="--only kidney" rebuilds one table.
results: $(PEERS)
	PYTHONPATH=tools .venv-peers/bin/python -m results $(ARGS)

# ARGS="--only fusion" times one group.
bench: $(PEERS) $(LABEL)
	PYTHONPATH=tools .venv-peers/bin/python -m bench $(ARGS)
