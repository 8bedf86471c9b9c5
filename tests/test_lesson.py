"""The notebooks' data sets, and the drawings that serve more than one notebook."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from metaite_lab import lesson


@pytest.mark.parametrize(
    ("load", "file", "shape", "untreated"),
    [
        (lesson.incentives, "thornton_hiv.csv", (2829, 2), 0.34),
        (lesson.births, "bwght.csv", (1387, 5), 120),
    ],
)
def test_a_study_of_doses_has_its_complete_rows(public, load, file, shape, untreated):
    public(file)
    X, dose, y = load()
    assert X.shape == shape and y[dose == 0].mean() == pytest.approx(untreated, rel=0.02)


@pytest.mark.parametrize(
    ("t", "labels"),
    [
        ([1, 0, 1], ["no drug (1 rows)", "drug (2 rows)"]),
        (["B", "A", "B"], ["drug A (1 rows)", "drug B (2 rows)"]),
    ],
)
def test_each_arm_is_drawn_under_its_own_name(t, labels):
    x = np.arange(3)
    ax = lesson.rows(Figure().add_subplot(), x, np.array(t), 10 * x, "title")
    assert [line.get_label() for line in ax.lines] == labels
    assert [list(line.get_ydata()) for line in ax.lines] == [[10], [0, 20]]
