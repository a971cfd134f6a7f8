# Runs the commands of docs/recipes.md, with PyTorch and Transformers from conda-forge.
test-recipes:
	scripts/install-packages build test recipes
	$(MAKE) $(JOBS) all
	ACCEL_TEST_BUILD=$(BUILD) $(PYTHON) -m pytest --apart $(PYTEST_FLAGS) pytest/recipes

.PHONY: test-recipes
