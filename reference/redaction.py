"""Redacting the details of secret tests from the JSON form of a `Result`."""

from typing import Any

type Json = dict[str, Any]

HIDDEN_SHAPE = "hidden shape"
HIDDEN_DETAILS = "Only the first secret test that fails shows its shape and output."
NOT_RUN = "Not run, because of an earlier failure."
_HIDDEN_OUTPUT = "[This output is hidden, because it includes that of secret tests.]"


def has_secret_name(name: str) -> bool:
    return name.casefold().startswith("secret")


def redact_layer(layer: Json) -> Json:
    """Keep only the times of a timed secret case. Kernel names, launches and speeds reveal its shape."""
    total = {
        "name": "all device work",
        "launches": 0,
        "time_ms": layer["kernel_ms"],
        "share": sum(kernel["share"] for kernel in layer["kernels"]),
        "global_size": [],
        "local_size": [],
        "gflops": None,
    }
    return layer | {"shape": HIDDEN_SHAPE, "gflops": 0, "kernels": [total]}


def redact_legacy_result(result: Json) -> Json:
    """Redact a result that was stored before tests had a `secret` field. Any other is returned unchanged.

    Such a result identifies its secret tests only by name, and its `output` is that of all calls together.
    """
    tests = result.get("tests")
    if not isinstance(tests, list) or not all(
        isinstance(test, dict) and "secret" not in test for test in tests
    ):
        return result
    secret_tests = [test for test in tests if has_secret_name(test["name"])]
    if not secret_tests:
        return result
    executed_tests = [test for test in secret_tests if test.get("message") != NOT_RUN]
    failed_tests = [test for test in executed_tests if not test["passed"]]

    def redact_test(test: Json) -> Json:
        if not has_secret_name(test["name"]):
            return test
        if test in failed_tests[:1]:
            return test | {"secret": True}
        details = {"message": HIDDEN_DETAILS, "error_map": None} if test in failed_tests else {}
        return test | details | {"secret": True, "shape": HIDDEN_SHAPE}

    changes: Json = {"tests": list(map(redact_test, tests))}
    if executed_tests and result.get("output"):
        changes["output"] = _HIDDEN_OUTPUT
    if len(failed_tests) > 1 and result["verdict"] != "wrong_answer":  # the last failure aborted the tests
        changes |= {"message": f"{failed_tests[-1]['name']} failed. {HIDDEN_DETAILS}", "diagnostics": []}
    layers = result.get("layers", [])
    if any(has_secret_name(layer["name"]) for layer in layers):
        redacted = [redact_layer(layer) if has_secret_name(layer["name"]) else layer for layer in layers]
        changes |= {"layers": redacted, "peak_gflops": None}
    return result | changes
