"""The overlap check, on data frames and wild cells."""

import numpy as np
import pandas as pd
import pytest
from confounded_table import study

from metrics import check_overlap


def test_check_overlap_refuses_indexes_that_disagree():
    frame = pd.DataFrame(study()).sample(frac=1, random_state=0)
    assert check_overlap(frame[["age"]], t=frame["arm"]) == {}
    with pytest.raises(ValueError, match="indexes of X and t disagree"):
        check_overlap(frame[["age"]], t=frame["arm"].sort_index())


def test_one_wild_cell_does_not_hide_poor_overlap():
    X = np.random.default_rng(0).normal(size=(600, 2))
    t = X.sum(1) > 0  # half of the rows are out of each arm's reach, along no single column
    X[t.argmax(), 0] = 99999
    with pytest.warns(UserWarning, match="Poor overlap"):
        assert min(check_overlap(X, t=t).values()) > 0.4
