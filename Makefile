# Debian keeps servers in /usr/sbin, and scripts/install puts registries in target/tools.
export PATH := $(PATH):/usr/sbin:$(CURDIR)/target/tools/bin

CARGO_FLAGS := --workspace --locked

.PHONY: demo build test lint interop bench simulate build-tools

demo: build ## A gateway, backends and traffic; try ARGS="--algorithm vnswrr --duration 20s"
	target/release/evenkeel demo $(ARGS)

build: build-tools ## target/release/evenkeel
	cargo build $(CARGO_FLAGS) --release

test: build-tools
	cargo test $(CARGO_FLAGS)

lint: build-tools
	@scripts/install shellcheck
	cargo fmt --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	cargo clippy --locked --package lb-algos --no-default-features -- -D warnings
	shellcheck .ci/run scripts/install

interop: build-tools ## The tests against real programs, and a slow one
	@scripts/install curl haproxy h2load nghttp nginx dnsmasq promtool openssl consul etcd kube-apiserver
	cargo test $(CARGO_FLAGS) --test e2e -- --ignored --test-threads 1

bench: build ## The tables of docs/performance.md, in about ten minutes
	@scripts/install nginx wrk
	@for name in picks cold-start reuse churn changes steering; do target/release/bench $$name || exit; done
	@cargo bench $(CARGO_FLAGS) --quiet --bench pool

simulate: build ## Writes docs/simulation.md and docs/plots, in about five minutes
	target/release/bench simulate docs

# Pingora builds zlib-ng with cmake.
build-tools:
	@scripts/install cc c++ cmake
