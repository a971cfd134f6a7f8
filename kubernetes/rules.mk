# accel-kube and the library that starts look-ahead in a pod (docs/kubernetes.md). Only the image
# has them, so `make` needs none of the packages of `scripts/install-packages plugin`.

KUBE_PROTO = $(BUILD)/kubernetes/csi/csi.pb-c
KUBE_OBJECTS = $(filter-out $(BUILD)/kubernetes/pod/%,$(call objects,kubernetes))

kubernetes: $(BUILD)/accel-kube $(BUILD)/libaccel-python.so

$(KUBE_PROTO).c $(KUBE_PROTO).h &: kubernetes/csi/csi.proto
	@mkdir -p $(@D)
	protoc-c --c_out=$(BUILD) $<

$(KUBE_PROTO).o $(BUILD)/kubernetes/csi/plugin.o: override CFLAGS += -I$(BUILD)
$(BUILD)/kubernetes/csi/plugin.o: $(KUBE_PROTO).h
$(KUBE_PROTO).o: $(KUBE_PROTO).c
	$(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

$(BUILD)/libcli.a: $(patsubst %.c,$(BUILD)/%.o,$(wildcard cli/*.c))

$(BUILD)/accel-kube: $(KUBE_OBJECTS) $(KUBE_PROTO).o $(BUILD)/libcli.a $(BUILD)/libcommon.a
	$(CC) $(CFLAGS) $(LDFLAGS) -pie -o $@ $^ -lcurl -lnghttp2 -lprotobuf-c -ljansson -lyaml \
		-lcrypto -lxxhash -lpthread

$(BUILD)/libaccel-python.so: $(call objects,kubernetes/pod)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-z,defs -o $@ $^

install-kubernetes: kubernetes
	install -D -m 755 $(BUILD)/accel-kube "$(DESTDIR)$(PREFIX)/bin/accel-kube"
	install -D -m 644 $(BUILD)/libaccel-python.so "$(DESTDIR)$(PREFIX)/lib/libaccel-python.so"

.PHONY: kubernetes install-kubernetes
