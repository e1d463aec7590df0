# Debian keeps servers in /usr/sbin, and scripts/install puts registries in target/tools.
export PATH := $(PATH):/usr/sbin:$(CURDIR)/target/tools/bin

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
TUNED := $(filter 1,$(PGO))
CARGO_FLAGS := --workspace --locked

.PHONY: demo build package test lint interop conformance soak pgo bench bench-kubernetes simulate \
	build-tools cluster-tools

# Unoptimized, since that builds in a third of the time and the demo's traffic is light.
demo: build-tools ## A gateway, backends and traffic; try ARGS="--algorithm vnswrr --duration 20s"
	cargo run --locked --package gateway -- demo $(ARGS)

build: build-tools ## target/release/evenkeel
	cargo build $(CARGO_FLAGS) --release

package: build $(if $(TUNED),pgo) ## A Debian package, in target/package; with PGO=1, of the build of `make pgo`
	@scripts/install dpkg-shlibdeps strip
	scripts/package target/$(if $(TUNED),pgo,release)/evenkeel

test: build-tools ## The end-to-end tests run twice: with the fast path, and on Pingora alone
	cargo test $(CARGO_FLAGS)
	FAST_PATH=false cargo test $(CARGO_FLAGS) --test e2e

lint: build-tools
	@scripts/install shellcheck cargo-deny npm go helm
	cargo fmt --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	cargo clippy --locked --package lb-algos --no-default-features -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --package lb-algos --no-deps
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --package lb-algos --no-default-features --no-deps
	cargo deny --locked check bans licenses sources
	shellcheck .ci/run scripts/* conf/systemd/reload packaging/post* packaging/prerm \
		tests/interop/install/under-systemd tests/interop/install/life-of-a-service
	cd gateway/src/admin/page/web && npm ci --no-audit --no-fund && npm run lint
	cd tests/kubernetes && gofmt -d . && go vet ./... && \
		go run honnef.co/go/tools/cmd/staticcheck@v0.8.2 ./...
	helm lint --quiet --strict --kube-version 1.34.0 conf/helm/evenkeel \
		--set image=evenkeel,metrics.serviceMonitor.enabled=true

interop: build-tools ## The tests against real programs, and a slow one
	@scripts/install curl gunicorn haproxy h2load nghttp nginx dnsmasq openssl consul etcd \
		kube-apiserver kubectl prometheus prometheus-node-exporter promtool python3 python3-grpcio \
		pebble oauth2-proxy otel-tui script jsonschema chromium chromedriver \
		git cargo-deny dpkg-shlibdeps strip lintian strace systemd-analyze \
		postgres psql redis-cli redis-server valkey-server
	cargo test $(CARGO_FLAGS) --test e2e -- --ignored --test-threads 1
	FAST_PATH=false cargo test $(CARGO_FLAGS) --test e2e -- --ignored --test-threads 1 \
		interop::clients interop::grpc interop::gunicorn interop::nginx

# TESTS=core        groups (conformance, core, extended, scenarios) or names of tests; the default is all
# EVENKEEL=PATH     the binary to test; the default is the debug build
# FAST_PATH=false   on Pingora alone
# ARGS=-keep        leave the cluster running; ARGS=-help lists the other flags
TESTS := all
conformance: cluster-tools ## The Gateway API's suite and our own scenarios, on a cluster with no containers
ifndef EVENKEEL
	@$(MAKE) --no-print-directory build-tools
	cargo test $(CARGO_FLAGS) --test e2e --no-run
endif
	@$(if $(findstring -traefik,$(ARGS)),scripts/install traefik)
	@cd tests/kubernetes && go test -c -vet=off -o ../../target/kubernetes/tests . && \
		../../target/kubernetes/tests -tests "$(TESTS)" $(ARGS)

soak: build ## Ten minutes of faults under traffic; `make test` runs 15 s of it. Try SOAK_SEED=2
	EVENKEEL=$(CURDIR)/target/release/evenkeel SOAK_SECONDS=$${SOAK_SECONDS:-600} \
		cargo test $(CARGO_FLAGS) --test e2e -- --nocapture soak::

pgo: target/pgo/evenkeel ## The fastest build, guided by a profile

# Cargo knows when the sources have changed: it then writes the plain build anew.
target/release/evenkeel: build ;
target/pgo/evenkeel: target/release/evenkeel scripts/pgo Cargo.toml \
		bench/src/peers/training.rs bench/src/peers/case.rs
	scripts/pgo

# QUICK=1        only the cases with a target; prints, and leaves the docs alone
# ONLY="peers"   some of the benchmarks
# PGO=1          measure the build of `make pgo`, with the plain one beside it
# TENGINE=PATH   run that Tengine as well
ONLY := peers picks cold-start reuse churn changes route-changes overload steering tails pool shared-limits fleet
PUBLISH := target/release/bench publish
PEERS := target/release/bench peers $(if $(TENGINE),--tengine $(TENGINE)) \
	$(if $(TUNED),--build target/pgo --beside target/release)

bench: build $(if $(TUNED),pgo) ## Writes docs/performance.md, docs/benchmarks.md and docs/fleet.md, in over an hour
	@scripts/install nginx haproxy wrk h2load redis-cli redis-server
	@scripts/install perf || echo "Without perf there will be no profile."
ifeq ($(QUICK),1)
	@$(PEERS) --quick
else
	@for name in $(ONLY); do \
		case $$name in \
			peers) $(PEERS) --plots docs/plots | $(PUBLISH) docs/performance.md ;; \
			fleet) target/release/bench fleet | $(PUBLISH) docs/fleet.md ;; \
			*) target/release/bench $$name | $(PUBLISH) docs/benchmarks.md ;; \
		esac; \
	done
endif

# EVENKEEL=PATH     the binary to measure; the default is the release build
# ARGS=-help        lists the sizes that can be set
bench-kubernetes: cluster-tools $(if $(EVENKEEL),,build) ## Changes and memory beside Traefik; prints Markdown
	@scripts/install traefik
	@cd tests/kubernetes && go build -o ../../target/kubernetes/bench ./bench && \
		EVENKEEL=$(or $(EVENKEEL),target/release/evenkeel) ../../target/kubernetes/bench $(ARGS)

simulate: build ## Writes docs/simulation.md and docs/plots, in about five minutes
	target/release/bench simulate docs

# Pingora builds zlib-ng with cmake.
build-tools:
	@scripts/install cc c++ cmake

cluster-tools:
	@scripts/install go etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy \
		kubectl helm ip nft
