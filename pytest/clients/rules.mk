# `make test-clients` runs real S3 clients against the gateway. A client that ignored its endpoint
# would turn to Amazon, so they get a network namespace with no route.

test-clients:
	scripts/install-packages build test clients
	$(MAKE) $(JOBS) all
	$(if $(filter 0,$(shell id -u)),,sudo) unshare --net --pid --mount-proc --kill-child \
		env ACCEL_TEST_BUILD=$(BUILD) PYTHONDONTWRITEBYTECODE=1 \
		sh -c 'ip link set lo up && "$$@"; exit' sh \
		$(PYTHON) -m pytest -p no:cacheprovider $(PYTEST_FLAGS) pytest/clients

.PHONY: test-clients
