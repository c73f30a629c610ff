# SPDX-License-Identifier: MIT
# A thin front to Meson. Each target first installs the Debian packages that it lacks, and says so.

BUILD ?= build
PREFIX ?= /usr/local
SOAK_SECONDS ?= 600
SOAK_SEED ?= 1

# Debian's own programs come first: its Python modules and its libraries belong to them.
export PATH := /usr/bin:/bin:$(PATH):/usr/sbin:/sbin
MAKEFLAGS += --no-print-directory

.PHONY: all demo test test-programs test-guest soak bench lint install deb clean help configure everything
.NOTPARALLEL:

all: configure
	@ninja -C '$(BUILD)' product

help:
	@echo 'make                     build the driver, the model and the bareverbs command'
	@echo 'make demo                run a verified transfer on the model'
	@echo 'make test                run the tests (choose some with TESTS="unit -k tree")'
	@echo 'make test-programs       run other people'"'"'s RDMA programs on the model'
	@echo 'make test-guest          run the tests that need a QEMU guest'
	@echo 'make soak                run many processes for ten minutes (or SOAK_SECONDS, SOAK_SEED)'
	@echo 'make bench               run the benchmarks (choose some with BENCH=ROW)'
	@echo 'make lint                check the format, and run the static analysers'
	@echo 'make install PREFIX=DIR  install a tree that can be moved afterwards'
	@echo 'make deb                 build a Debian package in $(BUILD)'
	@echo 'make clean               remove $(BUILD)'

# JOBS, which a target hands down to its prerequisites, names groups in scripts/need-packages.
configure:
	@scripts/need-packages build $(JOBS)
	@test -f '$(BUILD)/build.ninja' || meson setup '$(BUILD)' -Dtests=disabled $(MESON_FLAGS)

everything: configure
	@meson configure '$(BUILD)' -Dtests=enabled
	@ninja -C '$(BUILD)'

demo: JOBS = demo
demo: all
	@'$(BUILD)/cli/bareverbs' demo

test: JOBS = demo deb test
test: everything
	@tests/run --build '$(BUILD)' $(TESTS)

test-programs: JOBS = demo test programs
test-programs: everything
	@tests/run --build '$(BUILD)' programs $(TESTS)

test-guest: JOBS = demo test programs
test-guest: everything
	@tests/run --build '$(BUILD)' guest $(TESTS)

soak: JOBS = demo test
soak: everything
	@'$(BUILD)/tests/interop/soak/soak' '$(SOAK_SECONDS)' '$(SOAK_SEED)'

bench: JOBS = demo bench
bench: everything
	@scripts/fetch-rdma-core '$(BUILD)' || echo "The control path's peer is the system's rdma-core."
	@'$(BUILD)/bench/bench' --json '$(BUILD)/bench.json' $(BENCH)

lint: JOBS = lint
lint: everything
	@scripts/lint '$(BUILD)'

install: all
	@packaging/install '$(BUILD)' '$(PREFIX)'

deb: JOBS = deb
deb: all
	@packaging/make-deb '$(BUILD)'

clean:
	rm -rf '$(BUILD)'
