# Each target does its own set-up, and says what it installs.
BIN := .venv/bin

.PHONY: setup demo quick test lint generate bench chaos matrix mishaps fuzz

setup:
	@scripts/setup.sh setup

demo:
	@scripts/setup.sh demo
	$(BIN)/kpssh demo

quick:
	@scripts/setup.sh test
	$(BIN)/pytest -q -n 3 tests/unit $(PYTEST_ARGS)

test:
	@scripts/setup.sh test
ifdef TESTS
	$(BIN)/pytest $(TESTS) $(PYTEST_ARGS)
else
	$(BIN)/pytest -n 3 tests/unit $(PYTEST_ARGS)
	$(BIN)/pytest tests/standalone tests/lab $(PYTEST_ARGS)
endif

lint:
	@scripts/setup.sh lint
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tools.generate --check
	find . -name '*.sh' -not -path './.*' -exec shellcheck {} +

generate:
	@scripts/setup.sh setup
	$(BIN)/python -m tools.generate

bench:
	@scripts/setup.sh test
	$(BIN)/python -m benchmarks $(BENCH)

chaos:
	@scripts/setup.sh test
	$(BIN)/python -m tests.chaos $(CHAOS)

matrix:
	@scripts/setup.sh matrix
	$(BIN)/python -m tests.matrix $(ROWS)

mishaps:
	@scripts/setup.sh setup
	$(BIN)/python -m tests.support.power_properties $(MISHAPS)

fuzz:
	@scripts/setup.sh test
	$(BIN)/pip install --quiet atheris
	for parser in template quantity probe inventory schedule; do $(BIN)/python -m tests.fuzz $$parser $(FUZZ) || exit; done
