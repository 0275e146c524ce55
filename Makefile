PYTHON ?= python3
LAB = $(PYTHON) -m tests.lab.enter
TOOLS = $(shell $(PYTHON) -m tests.lab.cache)/bin

.PHONY: test unit lab demo bench scale endurance soak sim lint lock

test:
	@$(LAB) pytest -n auto --dist worksteal $(ARGS)

unit:
	$(TOOLS)/pytest $(ARGS)

lab:
	@$(LAB) $(CMD)

demo:
	@$(LAB) python -m tests.demo

bench:
	@$(LAB) --disk python -m tests.bench $(ARGS)

scale endurance:
	@$(LAB) python -m tests.bench.scale $@ $(ARGS)

soak:
	@$(LAB) python -m tests.soak $(ARGS)

sim:
	@$(TOOLS)/python -m tests.sim $(ARGS)

lint:
	$(TOOLS)/ruff check
	$(TOOLS)/ruff format --check
	$(TOOLS)/mypy
	$(TOOLS)/lint-imports --no-logo

lock:
	uv pip compile --quiet pyproject.toml --group dev --universal --python-version 3.11 \
		--generate-hashes --custom-compile-command "make lock" --output-file requirements.lock
