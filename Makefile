# `make demo` and `make test` install all that they need. System packages are installed only when run as root.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --dist loadgroup
LINTERS := mypy ansible-lint lint-imports ruff
LAB_PACKAGES := ca-certificates e2fsprogs mmdebstrap mount openssh-client util-linux zstd
TEST_PACKAGES := chromium cpio createrepo-c dbus dnf fdisk git gnupg gpgv grub-common grub2-common ibsim-utils \
	infiniband-diags iproute2 kmod mtools openssh-server postgresql rpm sudo systemd xorriso
QEMU_PACKAGES := cpio dnsmasq-base iproute2 mtools ovmf qemu-system-x86 xorriso

.PHONY: demo test check test-without-root test-kubernetes test-qemu soak bench bench-workers lint $(LINTERS) bytecode \
	install lab-packages test-packages old-python lock clean

demo: lab-packages
	@$(MAKE) --no-print-directory install
	$(BIN)/lifecycle demo

test: test-packages
	@$(MAKE) --no-print-directory bytecode $(BIN)/prometheus .venv/directory .venv/network-tools .venv/pgbouncer old-python
	$(PYTEST) --slowest-files 40 $(PYTEST_ARGS)

# Installs no system package. A test whose program is missing is skipped.
check: bytecode
	@$(MAKE) --no-print-directory --jobs --keep-going lint test-without-root

test-without-root: bytecode
	$(PYTEST) --quiet -m 'not lab and not sshd' $(PYTEST_ARGS)

test-kubernetes: test-packages
	@$(MAKE) --no-print-directory bytecode
	LIFECYCLE_SOAK=1 $(BIN)/pytest tests/schedulers/kubernetes $(PYTEST_ARGS)

test-qemu:
	@scripts/install-packages $(LAB_PACKAGES) $(QEMU_PACKAGES)
	@$(MAKE) --no-print-directory install
	$(BIN)/pytest --capture=no tests/qemu $(PYTEST_ARGS)

soak:
	LIFECYCLE_SOAK=1 $(MAKE) --no-print-directory test PYTEST_ARGS="-m 'soak or story' $(PYTEST_ARGS)"

bench: test-packages
	@$(MAKE) --no-print-directory bytecode .venv/peers/installed
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

bench-workers: test-packages
	@$(MAKE) --no-print-directory bytecode
	$(BIN)/python -m benchmarks.workers $(BENCH_ARGS)

# The benchmark's peers have an environment of their own, since their pins conflict with ours.
.venv/peers/installed: benchmarks/requirements.txt | .venv/installed
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --compile-bytecode -r $<
	touch $@

lint: install
	@$(MAKE) --no-print-directory --jobs --output-sync --keep-going $(LINTERS)

ruff: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check

mypy: install
	$(BIN)/mypy -p lifecycle

lint-imports: install
	$(BIN)/lint-imports

ansible-lint: install
	PATH="$(CURDIR)/$(BIN):$$PATH" ansible-lint --offline playbooks lifecycle/kinds/*/*.yaml examples/own-stages/playbooks

# Python may be set not to keep its bytecode, and tests and benchmarks start the command many times.
bytecode: install
	@$(BIN)/python -m compileall -q lifecycle lifecycle/stages/

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/install-packages python3 python3-venv
	test -e $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock -e .
	touch $@

# Unpacked and not installed, so that no service starts. Without it, its tests are skipped.
$(BIN)/prometheus: | .venv/installed
	-cd .venv && { apt-get download -qq prometheus || { apt-get update -qq && apt-get download -qq prometheus; }; } && \
		dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --strip-components=2 ./usr/bin/prometheus && rm prometheus_*.deb

.venv/pgbouncer: | .venv/installed
	-scripts/unpack-packages $@ pgbouncer

# Not installed either, as they would take over this machine's accounts and network. Tests copy them to their hosts.
.venv/directory: | .venv/installed
	-scripts/unpack-packages $@ dbus-bin libnss-ldapd libnss-sss nslcd slapd sssd-ldap

.venv/network-tools: | .venv/installed
	-scripts/unpack-packages $@ iptables netplan.io network-manager nftables udev

# From conda-forge, into lifecycle's cache. Without it, its tests are skipped.
old-python: install
	-$(BIN)/python -m tests.old_python

lab-packages:
	@scripts/install-packages $(LAB_PACKAGES)

test-packages:
	@scripts/install-packages $(LAB_PACKAGES) $(TEST_PACKAGES)

lock: install
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock

clean:
	rm -rf .venv dist
