# The usual jobs, each with its own set-up. CMake does the building; packagers can call it directly.
#
#   make          builds build/ingot
#   make demo     and trains a small transformer with it
#   make install  copies the command, libraries and headers to PREFIX, or /usr/local
#   make package  makes a .deb and a tarball in build/packages
#   make test     runs the tests on the CPU and on Vulkan
#   make parity   compares with PyTorch, transformers and tokenizers
#   make lint     checks the format and runs the static analysers
#   make format   rewrites the sources in the project's format
#   make setup    only installs what the build needs
#   make clean    removes the build folder
#
# BUILD names another build folder, CMAKE_FLAGS adds options to CMake, and JOBS limits the cores.

BUILD ?= build
PREFIX ?= /usr/local
export BUILD CMAKE_FLAGS JOBS

.PHONY: all demo install package test parity lint format setup clean
.NOTPARALLEL:

all: setup
	@scripts/build.sh

demo: all
	$(BUILD)/ingot demo

# Under sudo the caller still builds, since the tools are theirs and so must the build folder stay.
CALLER := $(shell [ "$$(id -u)" = 0 ] && [ ! -O . ] && echo "$$SUDO_USER")

# CMake itself reads DESTDIR. The system finds new libraries in its own folders only once told.
install: $(if $(CALLER),,all)
	$(if $(CALLER),sudo -H -u "$(CALLER)" $(MAKE) BUILD="$(BUILD)" CMAKE_FLAGS="$(CMAKE_FLAGS)" JOBS=$(JOBS))
	cmake --install "$(BUILD)" --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"
	$(if $(CALLER),@chown "$(CALLER)" "$(BUILD)/install_manifest.txt")
	@if [ -z "$(DESTDIR)" ] && [ -w /etc/ld.so.cache ]; then ldconfig; fi

package: all
	cpack --config "$(BUILD)/CPackConfig.cmake"

test:
	@scripts/setup.sh build test
	@scripts/build.sh --tests
	@scripts/test.sh

parity:
	@scripts/setup.sh build test parity
	@scripts/build.sh --tests
	@scripts/parity.sh

lint:
	@scripts/setup.sh build test lint
	@scripts/build.sh --tests --configure-only
	@scripts/lint.sh

format:
	@scripts/setup.sh lint
	@scripts/lint.sh --format

setup:
	@scripts/setup.sh build

clean:
	if [ -f "$(BUILD)/CMakeCache.txt" ]; then rm -rf "$(BUILD)"; fi
