PYTHON ?= python3
KAFKA_PORT ?= 9092
BIN := .venv/bin
# Each process loads its own models, and runs whole files so that a file's fixtures are built once.
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile --no-loadscope-reorder --durations 10

.PHONY: demo test test-all test-slow test-bluesky chaos gpu lint install kafka kafka-jars docs

demo: install ## Judge the posts in examples/
	@state=$$(mktemp -d) && trap 'rm -rf "$$state"' EXIT && SKYSIEVE_CAPTIONS=all $(BIN)/skysieve run examples --state "$$state"

test: install ## Run the quick tests, which need no server
	$(PYTEST) -m 'not slow'

test-all: test test-slow test-bluesky ## Run every test; .ci/run installs what they need

test-slow: install ## Run the tests on Kafka, PostgreSQL, SeaweedFS and a browser, and other slow ones
	@if command -v mvn >/dev/null; then $(MAKE) --no-print-directory kafka-jars; fi
	$(PYTEST) -m slow

test-bluesky: install .tools/bluesky/installed ## Test the labeler on Bluesky's own servers; needs root
	@# They run with no way out, so a first run fetches the models.
	dir=$$(mktemp -d) && trap 'rm -rf "$$dir"' EXIT && echo '{"text": "hello"}' >"$$dir/post.jsonl" \
		&& $(BIN)/skysieve run "$$dir/post.jsonl" --state "$$dir/state" >/dev/null
	HF_HUB_OFFLINE=1 deploy/bluesky/isolated.sh $(BIN)/pytest tests/end_to_end/on_bluesky.py

chaos: install kafka-jars ## Break a cluster 61 times under 100,000 posts, and check that nothing is lost
	$(BIN)/python -m tests.chaos $(CHAOS)

gpu: install ## Run every check and take every figure that needs a GPU; without one, rehearse them
	$(BIN)/python -m benchmarks.gpu $(GPU)

lint: install ## Check style, types and which package imports which
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

kafka: kafka-jars ## Run one Kafka broker on loopback until Ctrl-C
	deploy/kafka/start.sh .kafka/data-$(KAFKA_PORT) $(KAFKA_PORT) $$(($(KAFKA_PORT) + 1))

docs: install ## Write the schemas and tables that come from the code
	$(BIN)/python -m docs.generate

install: .venv/installed
kafka-jars: .kafka/fetched

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --editable '.[dev,postgres]'
	touch $@

.kafka/fetched: deploy/kafka/pom.xml
	rm -rf .kafka/jars
	mvn --quiet --batch-mode --file $< dependency:copy-dependencies -DoutputDirectory="$(CURDIR)/.kafka/jars"
	touch $@

.tools/bluesky/installed: deploy/bluesky/package.json deploy/bluesky/install.sh
	deploy/bluesky/install.sh $(@D)
	touch $@
