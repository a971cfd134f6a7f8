"""A namespace of a test's own, and the objects of accel in it."""

import base64

from control_plane import core_object

from harness.process import wait_until


def resource(kind, name, **spec):
    return {
        "apiVersion": "data.accel/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


def secret(name, values):
    data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    return core_object("Secret", {"name": name}, data=data)


class Namespace:
    def __init__(self, api, name=None, **pod_security):
        self.api, self.name = api, api.add_namespace(name, **pod_security)

    def apply(self, *objects, **options):
        return self.api.apply(*objects, namespace=self.name, **options)

    def kubectl(self, *words, **options):
        return self.api.kubectl("--namespace", self.name, *words, **options)

    def get(self, what):
        return self.api.read(self.name, what)

    def names(self, kind):
        return [each["metadata"]["name"] for each in self.get(kind)["items"]]

    def status(self, what, **wanted):
        """Waits until the status has those fields. Those of its condition count too."""
        seen = {}

        def fits():
            found = self.get(what)
            status = found.get("status", {})
            seen.clear()
            seen.update(status.get("conditions", [{}])[0] | status)
            generation = found["metadata"].get("generation")
            is_new = what.startswith("pod/") or seen.get("observedGeneration") == generation
            return is_new and all(
                want(seen.get(key)) if callable(want) else seen.get(key) == want
                for key, want in wanted.items()
            )

        try:
            wait_until(fits)
        except TimeoutError:
            raise AssertionError(f"{what} lacks {wanted}: {seen}\n{self.events(what)}") from None
        return seen

    def events(self, what):
        name = what.partition("/")[2]
        found = self.get(f"events?fieldSelector=involvedObject.name={name}")["items"]
        return "\n".join(f"{each['type']} {each['reason']}: {each['message']}" for each in found)
