# Every target installs what it needs from Debian, through sudo for a user other than root.
#   make demo        one MPI program with and without tiercoll, side by side
#   make install     into PREFIX (/usr/local), below DESTDIR if that is set
#   make dist        a tarball in DIST (target/dist) that works wherever it is unpacked
#   make test        the Rust tests, then the whole-system tests on Debian's Open MPI
#   make test-full   the tests that need root, further MPIs or long runs
#   make soak        ten million calls with stalls, 400 ranks killed, and more large simulations
#   make bench       tiercoll against the other libraries, into docs/performance.md; needs root
#   make gpu-bundle  an archive that checks the GPU path on a machine with a GPU and PyTorch
#   make lint        formatters, linters and the documentation build

APT := tests/bed/debian-packages
VENV := target/venv/bin
OPEN_MPI := openmpi-bin libopenmpi-dev python3
# `make FEATURES=` leaves the verbs transport out, and needs none of the packages for its bindings.
FEATURES := tiercoll/verbs
BINDINGS := cmake make pkg-config python3 libclang-dev libibverbs-dev libnl-3-dev libnl-route-3-dev
PREFIX ?= /usr/local
DIST ?= target/dist
BUILD ?= $(or $(CARGO_TARGET_DIR),target)/release
# The shell gets these from its environment, so that a path may hold spaces and quotes.
install dist: export PREFIX := $(PREFIX)
install dist: export DIST := $(DIST)
install dist: export BUILD := $(BUILD)

.PHONY: build install dist demo test test-full soak bench gpu-bundle lint rust peers
.NOTPARALLEL:

build: rust
	@$(APT) $(if $(FEATURES),$(BINDINGS))
	cargo build --release --features '$(FEATURES)'

# Under sudo there is often no cargo, and then it installs what `make` has built.
install: $(if $(shell command -v cargo),build)
	@contrib/install "$$BUILD" "$$PREFIX" "$$DESTDIR"

dist: build
	@contrib/dist "$$BUILD" "$$DIST"

demo: build
	@$(APT) $(OPEN_MPI)
	bench/compare/compare ompi4+tiercoll ompi4 --sizes 8,4096,262144,2097152

test: build $(VENV)/pytest
	@$(APT) $(OPEN_MPI) gfortran
	cargo test --workspace
	$(VENV)/pytest -m 'not full' $(PYTEST_FLAGS)

test-full: peers build $(VENV)/pytest $(VENV)/charts
	@$(APT) quantum-espresso quantum-espresso-data scalapack-mpi-test hpcc valgrind
	cargo test --workspace --test scale -- --nocapture
	cargo test --workspace --test reliability
	$(VENV)/pytest -m full $(PYTEST_FLAGS)

soak: build $(VENV)/pytest
	@$(APT) $(OPEN_MPI)
	ALL_LAYOUTS=1 cargo test --workspace --test scale -- --nocapture
	KILLS=200 cargo test --workspace --test reliability -- --nocapture
	SOAK_CALLS=10000000 $(VENV)/pytest -s tests/reliability/test_soak.py

bench: peers build $(VENV)/charts
	bench/compare/suite all
	$(VENV)/python bench/compare/page

gpu-bundle: build
	@$(APT) binutils
	tests/gpu/bundle/pack target/release target/tiercoll-gpu-bundle.tar.gz

lint: rust $(VENV)/pytest
	@$(APT) git shellcheck
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy --workspace --test reliability -- -D warnings
	@$(APT) $(BINDINGS)
	cargo clippy --release --package tiercoll --package tiercoll-nccl --features rdma-tests --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps
	git grep -lE '^#!/bin/(ba)?sh' -- ':!*.md' ':!*.rs' ':!*.py' | xargs shellcheck
	$(VENV)/ruff format --check
	$(VENV)/ruff check
	$(VENV)/mypy

rust:
	@command -v cargo >/dev/null || { echo 'tiercoll needs Rust 1.95 or later, and cargo is not on PATH: see https://rustup.rs' >&2; exit 1; }
	@$(APT) gcc libc6-dev

peers:
	@test "$$(id -u)" = 0 || { echo 'This target needs root: its jobs run in namespaces of their own.' >&2; exit 1; }
	@$(APT) $(OPEN_MPI) gcc gfortran mpich libmpich-dev iproute2 python3-venv
	tests/bed/peers install

$(VENV)/pytest: tests/bed/requirements.txt
	@$(APT) python3-venv
	python3 -m venv target/venv
	$(VENV)/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(VENV)/charts: bench/compare/requirements.txt $(VENV)/pytest
	$(VENV)/pip install --quiet --disable-pip-version-check --no-compile -r $<
	@touch $@
