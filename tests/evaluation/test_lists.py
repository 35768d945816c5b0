"""Columns that hold lists of tokens, which estimates leave out."""

import numpy as np
import pandas as pd

import bayesbandits as bb


def test_reports_do_not_claim_to_have_adjusted_for_lists():
    rng, n = np.random.default_rng(0), 600
    log = pd.DataFrame({"age": rng.normal(size=n), "tags": [["x", "y"], ["z"], []] * (n // 3)})
    log = log.assign(proposed=rng.choice(["a", "b"], n), propensity=0.5)
    log["taken"] = log.proposed.mask(rng.random(n) < 0.2, "a")
    log["reward"] = np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n))
    audit = bb.audit(log)
    assert (audit.context, audit.ignored) == (("age",), ("tags",))
    assert "not adjusted for: tags" in " ".join(str(audit).split())
    assert "without the lists in tags" in " ".join(bb.effect(log, "b").assumptions)
