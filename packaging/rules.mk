# Installation and the packages (docs/install.md).

PREFIX ?= /usr/local
# zsh and dash leave the ~ of PREFIX=~/.local as it is.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
VERSION := $(shell sed -n 's/.*define ACCEL_VERSION "\(.*\)"/\1/p' base/macros.h)
RELEASE = accel-$(VERSION)

PYTHON_FILES = $(wildcard python/accel/*.py python/accel/py.typed python/startup/*.py \
	python/startup/*/*.py)

# What is installed, as SOURCE:PATH under the prefix. cli/install.c relies on bin/ and lib/.
INSTALLED = $(BUILD)/accel:bin/accel $(BUILD)/acceld:bin/acceld \
	$(BUILD)/libaccel.so:lib/libaccel.so \
	$(foreach file,$(PYTHON_FILES),$(file):lib/accel-$(file)) \
	$(BUILD)/acceld.service:lib/systemd/system/acceld.service \
	packaging/systemd/users.conf:lib/sysusers.d/accel.conf \
	$(BUILD)/accel.1:share/man/man1/accel.1 $(BUILD)/acceld.8:share/man/man8/acceld.8 \
	packaging/completions/accel.bash:share/bash-completion/completions/accel \
	packaging/completions/accel.bash:share/bash-completion/completions/acceld \
	packaging/completions/accel.zsh:share/zsh/site-functions/_accel \
	packaging/completions/accel.fish:share/fish/vendor_completions.d/accel.fish \
	packaging/completions/accel.fish:share/fish/vendor_completions.d/acceld.fish \
	packaging/systemd/kernel-mount.conf:share/accel/kernel-mount.conf \
	packaging/policy.yaml:share/accel/policy.yaml \
	packaging/alerts.yaml:share/accel/alerts.yaml \
	packaging/grafana-dashboard.json:share/accel/grafana-dashboard.json \
	$(foreach page,LICENSE $(wildcard *.md docs/*),$(page):share/doc/accel/$(page))

# The loader finds a bare libaccel.so through its cache, which a staged installation leaves alone.
LDCONFIG ?= [ "$$(id -u)" != 0 ] || /sbin/ldconfig
refresh_loader = $(if $(DESTDIR),,$(LDCONFIG))

install: all $(BUILD)/acceld.service $(BUILD)/accel.1 $(BUILD)/acceld.8
	@set -e; for pair in $(INSTALLED); do \
		case $${pair#*:} in bin/*) mode=755 ;; *) mode=644 ;; esac; \
		install -D -m $$mode "$${pair%:*}" "$(DESTDIR)$(PREFIX)/$${pair#*:}"; \
	done
	@$(refresh_loader)
	@echo "Installed $(RELEASE) in $(DESTDIR)$(PREFIX)."
	@[ -n "$(DESTDIR)" ] || LD_PRELOAD=libaccel.so cat /proc/self/maps 2>/dev/null | \
		grep -qF "$$(realpath "$(PREFIX)")/lib/libaccel.so" || \
		echo "The loader does not look there: use accel run, or LD_PRELOAD=$(PREFIX)/lib/libaccel.so."

uninstall:
	@set -e; for pair in $(INSTALLED); do rm -f "$(DESTDIR)$(PREFIX)/$${pair#*:}"; done
	@rm -rf "$(DESTDIR)$(PREFIX)/lib/accel-python" # with what Python has compiled there
	@for own in share/accel share/doc/accel/docs share/doc/accel; do \
		rmdir "$(DESTDIR)$(PREFIX)/$$own" 2>/dev/null || true; \
	done
	@$(refresh_loader)
	@echo "Removed accel from $(DESTDIR)$(PREFIX)."

# Made each time, since PREFIX may have changed.
$(BUILD)/acceld.service: packaging/systemd/acceld.service.in
	@mkdir -p $(@D)
	rm -f $@ && sed 's|@PREFIX@|$(PREFIX)|' $< > $@

$(BUILD)/accel.1: $(BUILD)/accel packaging/man/accel.man packaging/man/from-help.awk
$(BUILD)/acceld.8: $(BUILD)/acceld packaging/man/acceld.man packaging/man/from-help.awk
$(BUILD)/accel.1 $(BUILD)/acceld.8:
	awk -v program=$(firstword $^) -v version=$(VERSION) -f $(word 3,$^) $(word 2,$^) > $@.new
	mv -f $@.new $@

# A tree from the tarball has no git to ask, and holds nothing else but what .gitignore names.
list_sources = if [ -e .git ]; then git ls-files -z; else \
	find . \( -path ./build -o -path ./$(BUILD) -o -name .tools -o -name __pycache__ -o \
		-name '.*_cache' \) -prune -o ! -type d -printf '%P\0' | LC_ALL=C sort -z; fi
SOURCE_DATE_EPOCH ?= $(shell [ -e .git ] && git log -1 --format=%ct || stat -c %Y Makefile)

dist:
	@mkdir -p $(BUILD)
	$(list_sources) > $(BUILD)/sources
	tar --create --file $(BUILD)/$(RELEASE).tar.gz --use-compress-program 'gzip -n' --null \
		--files-from $(BUILD)/sources --transform 's|^|$(RELEASE)/|S' --owner 0 --group 0 \
		--numeric-owner --mode go=rX,u+w --mtime @$(SOURCE_DATE_EPOCH)

# From the tarball and with Debian's own flags, so that nothing in this tree's build gets in.
deb: dist
	scripts/install-packages build deb
	rm -rf $(BUILD)/deb && mkdir $(BUILD)/deb
	tar -xf $(BUILD)/$(RELEASE).tar.gz -C $(BUILD)/deb
	cd $(BUILD)/deb/$(RELEASE) && cp -r packaging/debian . && \
		sed -e 's/@VERSION@/$(VERSION)/' -e "s/@DATE@/$$(date -Rud @$(SOURCE_DATE_EPOCH))/" \
			debian/changelog.in > debian/changelog && \
		env -u MAKEFLAGS -u BUILD -u CFLAGS -u LDFLAGS dpkg-buildpackage --build=binary --no-sign
	cp $(BUILD)/deb/accel_$(VERSION)-1_*.deb $(BUILD)/

# These two need root, and keep their downloads in ACCEL_TEST_ROOTS.
export ACCEL_TEST_ROOTS ?= $(abspath $(BUILD))/roots

$(ACCEL_TEST_ROOTS)/glibc-2.28:
	micromamba create -q -y -p $@ --override-channels -c conda-forge sysroot_linux-64=2.28 libgcc

test-packages: deb $(ACCEL_TEST_ROOTS)/glibc-2.28
	scripts/install-packages build demo test roots packages
	$(MAKE) $(JOBS) all
	$(MAKE) $(JOBS) BUILD=$(BUILD)/aarch64 CC=aarch64-linux-gnu-gcc $(BUILD)/aarch64/libaccel.so
	ACCEL_TEST_BUILD=$(BUILD) $(PYTHON) -m pytest --apart -m apart $(PYTEST_FLAGS) \
		pytest/packaging pytest/preload

# Each of the README's commands, from a clone of HEAD in a root of its own. One that fails stays.
README_TARGETS ?= demo test
test-readme:
	scripts/install-packages roots
	set -e; for target in $(README_TARGETS); do \
		rm -rf "$(ACCEL_TEST_ROOTS)/readme"; \
		packaging/roots/readme "$(ACCEL_TEST_ROOTS)/readme" $$target; \
	done
	rm -rf "$(ACCEL_TEST_ROOTS)/readme"

.PHONY: install uninstall dist deb test-packages test-readme $(BUILD)/acceld.service
