# `make` builds, and installs nothing. `make demo`, `make test` and `make bench` first install the
# Debian packages that they lack. `make install` and the packages are in packaging/rules.mk.

BUILD ?= build
CFLAGS ?= -O2 -g
PYTHON ?= /usr/bin/python3
# With -fms-extensions one struct can embed another without a name, as in the Linux kernel.
override CFLAGS += -std=gnu11 -fms-extensions -Wall -Wextra -Wshadow -D_GNU_SOURCE -I. -fPIC -fvisibility=hidden \
	-ffunction-sections -MMD -MP
override LDFLAGS += -Wl,--gc-sections -Wl,-z,relro,-z,now,-z,noexecstack

# Fortified calls need the optimizer, and hide accesses from the sanitizers.
FORTIFY := $(if $(filter -fsanitize=%,$(CFLAGS)),,$(if $(filter-out -O0,$(filter -O%,$(CFLAGS))),2))
MACHINE := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null || uname -m)))
HARDENING_x86_64 = -fcf-protection
HARDENING_aarch64 = -mbranch-protection=standard
HARDENING ?= -fstack-protector-strong -fstack-clash-protection -Werror=format-security \
	$(FORTIFY:%=-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=%) $(HARDENING_$(MACHINE))
override CFLAGS += $(HARDENING)

ALLOCATOR = -Wl,--no-as-needed -ljemalloc -Wl,--as-needed
DAEMON_LIBS = -lzmq -lcurl -luv -lyaml -lexpat -ljansson -lssl -lcrypto -lxxhash -lisal \
	-lmicrohttpd -lfuse3 -lpthread
SANITIZE = -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

sources = $(sort $(filter-out %_test.c,$(shell find $(1) -name '*.c')))
objects = $(patsubst %.c,$(BUILD)/%.o,$(call sources,$(1)))
UNIT_TESTS = $(patsubst %.c,$(BUILD)/%,$(shell find base ipc policy ufs daemon -name '*_test.c'))
HARNESS_TOOLS = $(patsubst %.c,$(BUILD)/%,$(call sources,harness))
BENCH_TOOLS = $(patsubst %.c,$(BUILD)/%,$(call sources,bench))

all: $(BUILD)/libaccel.so $(BUILD)/acceld $(BUILD)/accel $(BUILD)/accel-python

# An archive, so that each program takes only the parts that it uses.
$(BUILD)/libcommon.a: $(call objects,base ipc policy)
$(BUILD)/libdaemon.a: $(filter-out %/main.o,$(call objects,ufs daemon))
$(BUILD)/%.a:
	rm -f $@ && $(AR) rcs $@ $^

# With either macro set, libc's headers redefine the names that the library exports. Those headers
# also declare paths non-null, and programs do pass NULL.
$(BUILD)/preload/%.o: override CFLAGS += -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS \
	-fno-delete-null-pointer-checks -Wno-nonnull-compare -ftls-model=initial-exec -fno-plt

# -z defs: a symbol outside libc fails the link. It relies on -z now, since lazy binding needs
# kilobytes of stack.
$(BUILD)/libaccel.so: $(call objects,preload) $(BUILD)/libcommon.a
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-z,defs,-Bsymbolic-functions,--as-needed \
		-Wl,-soname,libaccel.so -o $@ $^

$(BUILD)/acceld: $(BUILD)/daemon/main.o $(BUILD)/libdaemon.a $(BUILD)/libcommon.a
	$(CC) $(CFLAGS) $(LDFLAGS) -pie -rdynamic -o $@ $^ $(ALLOCATOR) $(DAEMON_LIBS)

$(BUILD)/accel: $(call objects,cli) $(BUILD)/libcommon.a | $(BUILD)/accel-python
	$(CC) $(CFLAGS) $(LDFLAGS) -pie -o $@ $^ -lyaml -ljansson

# `accel run` looks for the Python part where it looks for the library.
$(BUILD)/accel-python:
	@mkdir -p $(@D)
	ln -sfnr python $@

$(BUILD)/%_test: $(BUILD)/%_test.o $(BUILD)/libdaemon.a $(BUILD)/libcommon.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lcmocka $(DAEMON_LIBS)

$(BUILD)/harness/%: $(BUILD)/harness/%.o $(BUILD)/libdaemon.a $(BUILD)/libcommon.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(DAEMON_LIBS)

drivers: $(HARNESS_TOOLS)

$(BUILD)/bench/%: $(BUILD)/bench/%.o
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -Wl,--as-needed -lcurl -lpthread

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

unit: $(UNIT_TESTS)
	@set -e; for t in $^; do $$t; done

JOBS = -j$(shell nproc)

demo:
	scripts/install-packages build demo
	$(MAKE) $(JOBS) all
	ACCEL_TEST_BUILD=$(BUILD) $(PYTHON) -m examples.demo $(DEMO_FLAGS)

test:
	scripts/install-packages build demo test
	$(MAKE) $(JOBS) all drivers unit $(BENCH_TOOLS)
	ACCEL_TEST_BUILD=$(BUILD) $(PYTHON) -m pytest -n 3 $(PYTEST_FLAGS)

# The unit tests, and the end-to-end tests of the daemon and the command, under ASan and UBSan.
SANITIZED_TESTS ?= pytest/daemon pytest/cli pytest/writes $(wildcard pytest/cluster)
MAKE_SANITIZED = $(MAKE) $(JOBS) BUILD=$(BUILD)/asan CFLAGS='$(SANITIZE)' ALLOCATOR=
sanitized: all
	+$(MAKE_SANITIZED) $(BUILD)/asan/acceld $(BUILD)/asan/accel
	ln -sf ../libaccel.so $(BUILD)/asan/libaccel.so

test-sanitized: sanitized
	+$(MAKE_SANITIZED) drivers unit
	ACCEL_TEST_BUILD=$(BUILD)/asan $(PYTHON) -m pytest -n 3 $(PYTEST_FLAGS) $(SANITIZED_TESTS)

bench:
	scripts/install-packages build demo bench
	$(MAKE) $(JOBS) all $(BENCH_TOOLS)
	ACCEL_TEST_BUILD=$(BUILD) $(PYTHON) -m bench.run $(BENCH_FLAGS)

clean:
	rm -rf $(BUILD)

include $(wildcard */rules.mk pytest/*/rules.mk)
-include $(shell find $(BUILD) \( -path $(BUILD)/roots -o -path $(BUILD)/deb \) -prune -o \
	-type f -name '*.d' -print 2>/dev/null)
.PHONY: all drivers unit demo test sanitized test-sanitized bench clean
.SECONDARY:
