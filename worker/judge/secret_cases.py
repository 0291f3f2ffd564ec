"""Determines which of an assignment's cases are secret, since `oracle.py` does not declare them."""

from contextlib import suppress

import numpy as np

from reference.redaction import has_secret_name
from reference.spec import Spec
from reference.workload import Case, Workload, load_oracle

# A size that is drawn from only two values is mistaken for a constant with probability 1/65,536.
_TRIAL_COUNT = 16


def _list_cases(workload: Workload) -> list[Case]:
    return [*workload.tests, *workload.timed]


def _get_identity(case: Case) -> tuple[str, str, tuple[int, ...]]:
    return case.name, case.shape, tuple(case.sizes)


def find_secret_cases(spec: Spec, workload: Workload) -> dict[str, str]:
    """Map the name of each secret case to the name that students see.

    A case is secret if its name starts with "secret", or if some other secret gives a workload without it.
    A name that depends on the secret, such as "random 17x40", is replaced.
    """
    create_workload, cases = load_oracle(spec), _list_cases(workload)
    constant_cases, constant_names = set(map(_get_identity, cases)), {case.name for case in cases}
    for seed in range(_TRIAL_COUNT):
        with suppress(Exception):  # an oracle that rejects some other secret still works with this one
            trial_cases = _list_cases(create_workload(spec, np.random.default_rng(seed)))
            constant_cases &= set(map(_get_identity, trial_cases))
            constant_names &= {case.name for case in trial_cases}
    secret_names = dict.fromkeys(
        case.name for case in cases if has_secret_name(case.name) or _get_identity(case) not in constant_cases
    )
    return {
        name: name if name in constant_names else f"secret case {ordinal}"
        for ordinal, name in enumerate(secret_names, 1)
    }
