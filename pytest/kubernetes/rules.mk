# The tests of the image, the chart and the examples (docs/kubernetes.md).

PYTEST_APART = env ACCEL_TEST_BUILD=$(BUILD) $(PYTHON) -m pytest --apart $(PYTEST_FLAGS)
WITH_API_SERVER = $(addprefix pytest/kubernetes/test_,chart.py controller.py label.py)
NEEDS_ROOT = [ "$$(id -u)" = 0 ] || { echo "$@ builds an image and runs it as several users; use sudo"; exit 1; }

test-chart:
	scripts/install-packages build plugin chart
	$(MAKE) $(JOBS) $(BUILD)/accel kubernetes
	unshare --map-root-user --net $(PYTEST_APART) $(WITH_API_SERVER)

test-kubernetes:
	@$(NEEDS_ROOT)
	scripts/install-packages build plugin chart image
	$(MAKE) $(JOBS) $(BUILD)/accel kubernetes
	pytest/kubernetes/build-images
	unshare --net $(PYTEST_APART) pytest/kubernetes --ignore pytest/kubernetes/test_kubelet.py

.tools/pytorch:
	micromamba create -q -y -p $(abspath $@) --override-channels -c conda-forge python=3.12 \
		pytorch-cpu safetensors numpy 'libblas=*=*openblas'

test-kubelet: .tools/pytorch
	@$(NEEDS_ROOT)
	scripts/install-packages chart kubelet
	pytest/kubernetes/build-images
	pytest/kubernetes/in-namespaces $(PYTEST_APART) -p no:cacheprovider -rP \
		pytest/kubernetes/test_kubelet.py

.PHONY: test-chart test-kubernetes test-kubelet
