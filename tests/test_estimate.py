"""`metaite estimate`, on files as people save them."""

import csv
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy import stats
from small_table import HEADER, added, people, text

from baselines import OLS1, OLS2
from metagp import MetaGP
from metaite_lab.cli import main
from metaite_lab.models import MODELS


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Run the command on some content. Returns the rows of effects.csv, and all that it said."""

    save = Figure.savefig

    def keep_panels(figure, path, **settings):
        command.panels = {ax.get_title("left"): ax for ax in figure.axes}
        save(figure if command.draw else Figure((1, 1)), path, **settings)

    def command(content, *options, draw=False):
        (tmp_path / "in.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        arguments = ["estimate", str(tmp_path / "in.csv"), "--out", str(tmp_path / "out")]
        arguments += ["--treatment", "arm", "--outcome", "result", "--model", "OLS2", *options]
        command.draw = draw
        status, said = main(arguments), capsys.readouterr()
        if status:
            assert len(said.err.splitlines()) == 1
            return None, said.err
        with open(tmp_path / "out" / "effects.csv", encoding="utf-8-sig", newline="") as file:
            command.lines = said.out.splitlines()
            return list(csv.reader(file)), " ".join(said.out.split())

    monkeypatch.setattr(Figure, "savefig", keep_panels)
    return command


@pytest.fixture
def summary(tmp_path):
    """Read summary.csv as {(figure, arm, among): [value, low, high, p]}, with None for a blank."""

    def read():
        with open(tmp_path / "out" / "summary.csv", encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file)
        assert header == ["figure", "arm", "among", "value", "low", "high", "p"]
        return {tuple(row[:3]): [float(v) if v else None for v in row[3:]] for row in rows}

    return read


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def table(**columns):
    return text(
        [list(columns), *([str(v) for v in row] for row in zip(*columns.values(), strict=True))]
    )


def supported(rows):
    return np.array([row[-1] == "yes" for row in rows[1:]])


def column(rows, start):
    (j,) = (j for j, name in enumerate(rows[0]) if name.startswith(start))
    return np.array([float(row[j]) for row in rows[1:]])


def effects(rows):
    return column(rows, "effect[")


TRUE_EFFECTS = [10 - int(row[0]) / 5 for row in people()[1:]]


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--control", "placebo"], "The arms are 'control', 'drug'"),
        (["--drop", "height"], "no column 'height'"),
        (["--drop", "arm"], "must name different columns"),
        (["--good", "1", "--minimize"], "Leave out --minimize"),
        (["--model", "magic"], "The models are"),
        (["--encoding", "klingon"], "not a known text encoding"),
        (["--predict", "nowhere.csv"], "nowhere.csv"),
    ],
)
def test_a_bad_option_gets_one_message(run, options, cause):
    rows, said = run(text(), *options)
    assert rows is None and cause in said


@pytest.mark.slow
def test_the_default_model_writes_intervals_beside_the_inputs_columns(run, tmp_path):
    rows, said = run(text(), "--model", "metagp", draw=True)
    names = ["outcome[control]", "outcome[drug]", "effect[drug]", "low[drug]", "high[drug]"]
    assert rows[0] == [
        *HEADER,
        *names,
        "chance[control]",
        "chance[drug]",
        "recommended",
        "supported",
    ]
    assert [row[:5] for row in rows] == people()
    control, drug, effect, low, high = np.array([row[5:10] for row in rows[1:]], float).T
    assert effect == approx(drug - control, abs=1e-6) and effect == approx(TRUE_EFFECTS, abs=0.5)
    assert (low < effect).all() and (effect < high).all()
    assert "Read 40 rows" in said and "causal only" in said
    assert (tmp_path / "out" / "effects.png").read_bytes().startswith(b"\x89PNG")


def test_control_and_minimize_turn_the_answers_round(run):
    rows, _ = run(text(), "--control", " DRUG", "--minimize")
    assert effects(rows) == approx([-effect for effect in TRUE_EFFECTS], abs=1e-6)
    assert all(
        row[-2] == ("drug" if int(row[0]) > 50 else "control") for row in rows[1:] if row[0] != "50"
    )


def test_yes_and_no_are_a_probability(run):
    answers = ["Yes", "no", "no", " YES", "no", "yes", "no", "yes"] * 5  # 1 in 4 against 3 in 4
    rows, _ = run(text(added("cured", answers)), "--outcome", "cured", "--model", "ArmMeans")
    assert effects(rows) == approx([0.5] * 40)


def test_new_rows_get_the_effects(run, tmp_path):
    new = tmp_path / "new.csv"
    new.write_text("name;DOSE;home town;age\nA;0.5;West;25\nB;0.2;north;60\n")
    rows, _ = run(text(), "--predict", str(new))
    assert effects(rows) == approx([5, -2], abs=1e-6)
    assert [(row[0], row[-2]) for row in rows[1:]] == [("A", "drug"), ("B", "control")]


def test_text_stays_text(run):
    content = text(added("=note", ["@cmd", "-1+1"] * 20)).replace("drug", "=$\\bad{$")
    rows, _ = run(
        content.replace("0.", "-0."),
        "--drop",
        "=note",
        "dose",
        "--outcome",
        "age",
        "--drop",
        "result",
        draw=True,
    )
    assert [row[5] for row in rows[:3]] == ["'=note", "'@cmd", "'-1+1"]
    assert rows[2][2] == "'=$\\bad{$" and {row[-2] for row in rows[1:]} <= {"control", rows[2][2]}
    assert float(rows[1][3]) < 0  # a negative number is no formula


def test_an_input_is_never_overwritten(run, tmp_path):
    run(text())
    before = (tmp_path / "out" / "effects.csv").read_bytes()
    assert "overwritten" in run(text(), "--predict", str(tmp_path / "out" / "effects.csv"))[1]
    assert (tmp_path / "out" / "effects.csv").read_bytes() == before


def test_a_confounded_effect_is_recovered_and_one_arm_advised(run, summary, rng):
    x, noise = rng.normal(size=(2, 800))
    arm = 1 * (rng.logistic(size=800) < 0.7 * x)
    y = 2 * x + arm + noise
    rows, said = run(table(x=x, arm=arm, result=y), "--model", "OLS1")
    found = summary()
    assert found["naive", "1", "all"][0] == approx(y[arm == 1].mean() - y[arm == 0].mean())
    for among in ["all", "treated"]:
        value, low, high, _ = found["doubly robust", "1", among]
        assert low < 1 < high < low + 0.4 and found["model", "1", among][0] == approx(1, abs=0.2)
    erase, blur = (found[f"robustness {k}", "1", "all"][0] for k in ["value", "of interval"])
    assert 0.2 < blur < erase < 0.5 and f"{erase:.1%} {blur:.1%} x rates" in said
    assert np.corrcoef(column(rows, "chance[1]"), x)[0, 1] > 0.9
    assert column(rows, "chance[1]").mean() == approx(arm.mean(), abs=0.01)
    assert found["model", "1", "all"][1:] == [None] * 3
    assert "'1' raises" in said and "'1' has the highest outcome (see --minimize)." in said
    assert "0.00 to 0.00" not in said
    assert said.index("1. Does") < said.index("2. Does") < said.index("3. Is") < said.index("4. H")
    assert "'0' has the lowest outcome." in run(table(x=x, arm=arm, result=y), "--minimize")[1]


def test_a_placebo_gets_no_variation_no_winner_and_no_advice(run, rng):
    x, z, noise = rng.normal(size=(3, 300))
    rows, said = run(table(x=x, z=z, arm=["a", "b"] * 150, result=x + noise))
    assert "no variation found" in said and "no clear winner" in said
    assert supported(rows).mean() == 1
    assert "exploratory" not in said and "none to overturn" in said
    assert "they are" not in said and "fifth" not in said and len(run.panels) == 2


def test_a_planted_difference_is_named_and_worth_following(run, summary, rng):
    x, z, noise = rng.normal(size=(3, 900))
    sex, arm = rng.choice(["f", "m"], 900), rng.choice([2, 7, 10], 900)  # as text, 10 comes first
    y = x + (arm == 10) * np.where(sex == "f", 2, -1) + noise
    content = table(x=x, z=z, sex=sex, arm=arm, result=y)
    rows, said = run(content)
    assert "'7': no variation" in said and "'10': yes" in said and "(exploratory): sex=" in said
    _, low, high, _ = summary()["policy gain", "10", "all"]
    assert 0 < low < 0.5 < high  # half of the rows avoid a loss of 1
    advised = np.array([row[-2] == "10" for row in rows[1:]])
    assert np.mean(advised == (sex == "f")) > 0.95 and f"'10' for {advised.sum()} rows" in said

    said = run(content, "--by", "sex", "z")[1]
    assert "exploratory" not in said and said.count("the groups differ") == 1
    assert "By z: no clear difference" in said
    spread, _, _, p = summary()["group difference", "10", "sex"]
    assert spread == approx(3, abs=0.4) and p < 1e-6
    assert summary()["group difference", "7", "sex"][3] > 0.05
    for label, truth in [("f", 2), ("m", -1)]:
        assert summary()["doubly robust", "10", f"sex={label}"][0] == approx(truth, abs=0.3)


def test_poor_overlap_leads_with_the_treated(run, summary, rng):
    age, z, noise = rng.normal(size=(3, 1000))
    arm = 1 * ((age > 0.5) & (rng.random(1000) < 0.3))
    rows, said = run(table(z=z, age=age, arm=arm, result=age + arm + noise), draw=True)
    assert (
        f"On the treated ({arm.sum()} rows), '1' raises" in said and "all rows unsupported" in said
    )
    assert "standard deviations, in age" in said
    found = summary()
    assert next(iter(found)) == ("doubly robust", "1", "treated")
    assert found["doubly robust", "1", "all"][1:] == [None] * 3
    assert not supported(rows)[age < 0].any()
    assert supported(rows)[(abs(age - 1.1) < 0.4) & (abs(z) < 1)].all()


def test_poor_overlap_among_the_treated_too_leads_with_the_supported_rows(run, summary, rng):
    age, noise = rng.uniform(0, 3, 1200), rng.normal(size=1200)
    arm = 1 * ((age > 2) | ((age > 1) & (rng.random(1200) < 0.5)))
    rows, said = run(table(age=age, arm=arm, result=age + arm * age**2 + noise))
    found = summary()
    assert next(iter(found)) == ("doubly robust", "1", "supported")
    _, low, high, _ = found["doubly robust", "1", "supported"]
    assert low < np.mean(age[supported(rows)] ** 2) < high < low + 0.7
    assert f"On the supported rows ({supported(rows).sum()} rows)" in said
    assert (
        found["doubly robust", "1", "treated"][1] is found["doubly robust", "1", "all"][1] is None
    )


@pytest.mark.parametrize("kind", ["number", "text"])
def test_a_blank_confounder_turns_the_answer_to_the_complete_rows(run, summary, rng, kind):
    ill, noise, blank = rng.integers(2, size=1000), rng.normal(size=1000), rng.random(1000) < 0.3
    arm, y = 1 * (rng.random(1000) < 0.2 + 0.6 * ill), 3 * ill + noise
    cells = np.where(blank, "", np.array(["2", "5"] if kind == "number" else ["well", "ill"])[ill])
    rows, said = run(table(state=cells, arm=arm, result=y))
    _, low, high, _ = summary()["doubly robust", "1", "complete"]
    assert low < 0 < high and f"On the complete rows ({np.sum(~blank)} rows), '1' has no" in said
    value, low, high, _ = summary()["doubly robust", "1", "all"]
    assert low > 0 and f"'1', all rows {value:.2f} ({low:.2f} to {high:.2f})" in said
    assert summary()["blanks set aside", "", "state"][0] == blank.sum()
    assert "The blanks of 'state' hide a confounder" in said
    assert (supported(rows) == ~blank).all()
    assert "complete" not in run(table(state=cells, arm=arm, result=y), "--randomized")[1]
    harmless = np.where(blank, "", rng.integers(5, size=1000).astype(str))
    assert "complete" not in run(table(ill=ill, z=harmless, arm=arm, result=y))[1]


def test_rows_beyond_an_arm_in_the_middle_or_beyond_the_data_are_unsupported(run, rng, tmp_path):
    age = rng.uniform(0, 90, 400)
    arm = 1 * ((abs(age - 45) < 15) & (rng.random(400) < 0.5))
    (tmp_path / "new.csv").write_text("age\n10\n45\n80\n200\n")
    for given, expected in [(arm, "no yes no no"), (rng.permutation(arm), "yes yes yes no")]:
        content = table(age=age, arm=given, result=rng.normal(size=400))
        rows, _ = run(content, "--predict", str(tmp_path / "new.csv"))
        assert [row[-1] for row in rows[1:]] == expected.split()


def test_a_trial_gets_means_and_a_risk_ratio_and_no_talk_of_confounders(run, summary, rng):
    x, arm = rng.normal(size=2000), rng.integers(2, size=2000)
    y = 1 * (rng.random(2000) < 0.2 + 0.1 * arm)
    _, said = run(table(x=x, arm=arm, result=y), "--randomized")
    assert (
        "confounder" not in said and "the treated" not in said and "Randomisation does" not in said
    )
    assert not any("Overlap" in title for title in run.panels)
    means = [y[arm == j].mean() for j in (0, 1)]
    assert [summary()["mean", j, "all"][0] for j in "01"] == approx(means, abs=0.003)
    ratio, low, high, _ = summary()["ratio", "1", "all"]
    assert ratio == approx(means[1] / means[0], abs=0.02) and low < 1.5 < high
    assert f"{ratio:.2f} ({low:.2f} to {high:.2f})" in said
    assert "risk ratio" not in run(table(x=x, arm=arm, result=y * arm))[1]


def test_arms_that_were_not_randomised_are_not_taken_on_trust(run, rng):
    age = rng.normal(size=500)
    content = table(age=age, arm=1 * (rng.logistic(size=500) < age), result=age**2)
    assert "in age. Randomisation does not do that" in run(content, "--randomized")[1]


def test_no_covariates_give_welchs_comparison(run, summary, rng, tmp_path):
    arm, sex = np.repeat([0, 1], 60), np.tile(["f", "m"], 60)
    y = arm * (sex == "f") * 2 + rng.normal(size=120)
    (tmp_path / "new.csv").write_text("name\nA\nB\n")
    options = ["--model", "MetaGP", "--drop", "sex", "--by", "sex"]
    content = table(sex=sex, arm=arm, result=y)
    rows, said = run(content, *options, "--predict", str(tmp_path / "new.csv"), draw=True)
    welch = stats.ttest_ind(y[60:], y[:60], equal_var=False)
    _, low, high, _ = summary()["doubly robust", "1", "all"]
    assert (low, high) == approx(welch.confidence_interval(), abs=0.003)
    assert effects(rows) == approx([y[60:].mean() - y[:60].mean()] * 2)
    assert "By sex: the groups differ" in said and "given at random" in said and "3. Is" not in said


def test_a_small_arm_with_one_buyer_gets_a_wide_interval_above_0(run, summary, rng):
    arm = np.repeat([0, 1], [1400, 100])
    y = np.zeros(1500)
    y[:50], y[-1] = rng.lognormal(4, 0.8, 50), 30
    run(table(x=rng.normal(size=1500), arm=arm, result=y))
    value, low, high, _ = summary()["mean", "1", "all"]
    assert low == 0 and high > 5 * value  # nobody spends less than nothing


def test_repeated_rows_are_named_and_prove_nothing(run, rng):
    x, noise = np.tile(rng.normal(size=(2, 150)), 3)
    rows, said = run(table(x=x, arm=[0, 1] * 225, result=x + noise), "--model", "KNN")
    assert "300 of 450 rows are exact repeats" in said
    assert "no clear effect" in said and "no variation" in said


def test_an_arm_given_only_at_both_ends_cannot_be_judged(run, summary, rng):
    x, noise = rng.normal(size=(2, 500))
    rows, said = run(table(x=x, arm=1 * (abs(x) > 1), result=x**2 + noise))
    assert "'1' cannot be judged" in said
    assert supported(rows).mean() < 0.15
    assert {figure for (figure, *_), cells in summary().items() if cells[3]} <= {"naive"}
    assert len(run.panels["Overlap: poor"].get_yticks()) == 1


def test_one_fluke_among_many_arms_is_no_finding(run, summary, rng):
    x, arm, noise = rng.normal(size=420), np.arange(420) % 7, rng.normal(size=420)
    noise -= (np.bincount(arm, noise) / 60)[arm]
    rows, said = run(table(x=x, arm=arm, result=noise + 0.38 * (arm == 3)))
    assert 0.05 / 6 < summary()["doubly robust", "3", "all"][3] < 0.05
    assert "0 of 6 arms have a clear effect" in said and "raised" not in said
    assert said.count("no variation found") <= 2  # and not once for each arm
    assert not any("borne out" in title for title in run.panels)


def test_a_group_without_overlap_has_no_interval_and_is_drawn_so(run, summary, rng):
    region = np.repeat(["east", "north", "west"], [80, 460, 460])
    arm = np.r_[1, 1, np.zeros(78, int), np.arange(920) % 2]
    run(table(region=region, arm=arm, result=rng.normal(size=1000)), "--by", "region")
    assert summary()["doubly robust", "1", "region=east"][1:] == [None] * 3
    assert None not in summary()["doubly robust", "1", "region=west"]
    legend = run.panels["By region: no clear difference"].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["unsupported", "'1'"]


def test_a_niche_arm_that_nobody_is_advised_leaves_the_gain_to_be_judged(run, summary, rng):
    x, z, noise = rng.normal(size=(3, 900))
    arm = np.where((z > 1) & (rng.random(900) < 0.3), "niche", rng.choice(["A", "B"], 900))
    y = 2 * x * (arm == "B") - 9 * (arm == "niche") + noise
    assert "leaves out 'niche'" in run(table(x=x, z=z, arm=arm, result=y))[1]
    (gain,) = (cells for key, cells in summary().items() if key[0] == "policy gain")
    assert 0.5 < gain[1] < 0.8 < gain[2]  # E max(2x, 0) = 0.8


@pytest.mark.parametrize("flags, sign", [([], 1), (["--minimize"], -1)])
def test_the_top_fifth_is_the_one_that_gains_most(run, summary, rng, flags, sign):
    (x, noise), arm = rng.normal(size=(2, 600)), np.arange(600) % 2
    said = run(table(x=x, arm=arm, result=arm * x + noise), *flags)[1]
    value, low, high, _ = summary()["top fifth", "1", "all"]
    assert low < sign * 1.4 < high and f"{value:.2f} (" in said  # the mean of a normal's top fifth


def test_a_site_is_rated_alike_as_categories_and_as_a_number(run, rng):
    site = rng.integers(8, size=1500)
    arm = 1 * (rng.random(1500) < 0.15 + 0.1 * site)
    content = table(site=site, arm=arm, result=site / 2 + arm + rng.normal(size=1500))
    reports = [run(content)[1], run(content, "--categorical", "site")[1]]
    number, categories = (float(re.search(r"site rates (\S+)%", said)[1]) for said in reports)
    assert categories == approx(number, abs=1)


class WithIntervals(OLS1):
    """Claims that each effect is known to ±0.3."""

    def effect_interval(self, X, **pair):
        return self.effect(X, **pair) - 0.3, self.effect(X, **pair) + 0.3


def test_clusters_widen_every_interval(run, summary, rng, monkeypatch):
    monkeypatch.setitem(MODELS, "WithIntervals", WithIntervals)
    person = np.repeat(np.arange(100), 4)  # four near copies of a row are worth one
    x, noise = rng.normal(size=(2, 100))[:, person]
    content = table(person=person, x=x, arm=person % 2, result=x + noise + rng.normal(0, 1e-3, 400))
    widths = []
    for flag in ["--drop", "--cluster"]:
        rows, said = run(content, flag, "person", "--model", "WithIntervals")
        _, low, high, _ = summary()["doubly robust", "1", "all"]
        widths.append([high - low, column(rows, "high[")[0] - column(rows, "low[")[0]])
    assert np.divide(widths[1], widths[0]) == approx([2, 2], rel=0.1)
    assert "Clusters widen the intervals" in said


def test_an_arm_too_small_to_check_still_gets_its_effects(run, summary, rng):
    x, arm = rng.normal(size=30), ["new"] * 2 + ["common"] * 28
    content = table(x=x, arm=arm, result=x + 3 * (np.arange(30) < 2))
    rows, said = run(content, "--model", "OLS1", draw=True)
    assert effects(rows) == approx([3] * 30) and not supported(rows).any()
    assert "Nothing could be checked. Arm 'new' has 2" in said
    assert summary()["model", "new", "all"][0] == approx(3)


def test_a_group_with_one_arm_is_named(run, summary):
    said = run(text(added("ward", ["east", "west"] * 10 + ["east"] * 20)), "--by", "ward")[1]
    assert "ward=west too few rows" in said
    assert summary()["doubly robust", "drug", "ward=west"] == [None] * 4


@pytest.mark.parametrize("sep", ";\t")
def test_a_file_with_decimal_commas_gets_its_effects_in_them(run, tmp_path, sep):
    run(text(sep=sep).replace(".", ","))
    written = (tmp_path / "out" / "effects.csv").read_text(encoding="utf-8-sig")
    rows = [line.split(";") for line in written.replace(",", ".").splitlines()]
    assert "." not in written and effects(rows) == approx(TRUE_EFFECTS, abs=1e-6)
    assert run(text())[0]  # and that file is known as the command's own


@pytest.mark.filterwarnings("error")
def test_labels_that_the_font_lacks_are_numbered_in_the_picture(run):
    said = run(text().replace("drug", "新しい薬" * 9), draw=True)[1]
    (ax,) = (ax for title, ax in run.panels.items() if "On average" in title)
    assert ax.get_yticklabels()[0].get_text() == "[1]" and "新しい薬', which is [1] there" in said


def test_a_wide_file_gets_the_lighter_fit_and_says_so(run, monkeypatch):
    members = []
    monkeypatch.setattr("metaite_lab.estimate.command.WIDE", 4)
    monkeypatch.setitem(MODELS, "MetaGP", lambda seed: MetaGP(seed=seed, steps=1))
    fit = MetaGP._fit
    monkeypatch.setattr(
        MetaGP, "_fit", lambda gp, *data: members.append(gp.members) or fit(gp, *data)
    )
    assert "shorter learning" in run(text(), "--model", "MetaGP")[1] and members == [1] * 5
    assert (
        "shorter" not in run(text(), "--model", "MetaGP", "--drop", "dose")[1] and members[-1] > 1
    )


def test_running_out_of_memory_ends_in_a_plain_message(run, monkeypatch):
    monkeypatch.setattr(OLS2, "_fit", lambda *_: np.empty(2**58))
    assert "out of memory" in run(text())[1]


@pytest.mark.slow
def test_actg175_intervals_hold_the_trials_differences(run, summary, public):
    late = ["pidnum", "treat", "offtrt", "cd496", "r", "cd820", "cens", "days"]
    options = ["--treatment", "arms", "--outcome", "cd420", "--drop", *late]
    run(public("ACTG175.txt").read_bytes(), *options)
    for arm, mean in zip("123", [403.2, 372.0, 374.3], strict=True):
        _, low, high, _ = summary()["doubly robust", arm, "all"]
        assert low < mean - 336.1 < high < low + 40


# Trials in blocks, and trials with small arms


def field(rng, arms, blocks, lead=0.0):
    """Each arm once in each block. The blocks differ a lot, and arm 7 is `lead` ahead."""
    block, arm = np.divmod(np.arange(arms * blocks), arms)
    y = 5 * rng.normal(size=blocks)[block] + rng.normal(lead * (arm == 7))
    return {"block": block, "arm": arm, "result": y}


@pytest.mark.parametrize("pairs, quoted", [(5, "regression"), (40, "doubly robust")])
def test_pairs_get_the_paired_t_interval(run, summary, rng, pairs, quoted):
    plots = field(rng, 2, pairs)
    rows, said = run(table(**plots), "--block", "block")
    paired = stats.ttest_rel(plots["result"][1::2], plots["result"][::2])
    (figure, *_), (value, low, high, _) = next(f for f in summary().items() if f[0][1] == "1")
    assert figure == quoted and (low, high) == approx(paired.confidence_interval(), abs=0.02)
    assert effects(rows) == approx([value] * 2 * pairs) and "Overall" not in said


def test_small_arms_get_one_ranked_table(run, summary, rng):
    plots = field(rng, 20, 4, lead=3)
    rows, said = run(table(**plots), "--block", "block")
    y = plots["result"].reshape(4, 20)
    residuals = y - y.mean(0) - y.mean(1, keepdims=True) + y.mean()
    variance = np.sum(residuals**2) / 57
    found = summary()
    assert found["any difference", "", "all"][0] == approx(4 * y.mean(0).var(ddof=1) / variance)
    lead = y[:, 7].mean() - y[:, 0].mean()
    value, _, high, p = found["regression", "7", "all"]
    se = np.sqrt(variance / 2)
    expected = lead, lead + stats.t.ppf(0.975, 57) * se, 19 * 2 * stats.t.sf(lead / se, 57)
    assert (value, high, p) == approx(expected, rel=1e-3)
    assert y.mean() < found["shrunken mean", "7", "all"][0] < found["adjusted mean", "7", "all"][0]
    assert found["probability best", "7", "all"][0] > 0.9 and ("doubly robust", "7", "all") in found

    ranked = [int(line.split("'")[1]) for line in run.lines if re.match(r" +'\d+' +4 ", line)]
    assert ranked == np.argsort(-y.mean(0)).tolist() and len(run.lines) <= 50
    assert said.index("Overall test") < said.index("raised by '7'") < said.index("flatters")
    assert "naive" not in said and "rough" not in said and "Methods: Effects on result" in said
    assert column(rows, "effect[7]") == approx([lead] * 80) and {r[-2] for r in rows[1:]} == {"7"}
    labels = run.panels["20 of 20 arms, from the best down"].get_yticklabels()
    assert [int(label.get_text()) for label in labels] == ranked


def test_many_arms_of_two_rows_show_their_best_and_worst_ten(run, summary, rng):
    plots = field(rng, 60, 2, lead=-9)
    content = table(**plots, x=rng.normal(size=120))
    rows, said = run(content, "--block", "block", "--minimize", "--model", "MetaGP")
    assert sum(key[0] == "shrunken mean" for key in summary()) == 60
    assert re.search(r"P\(best\) '7' .* \((39|40) more\)", said) and said.count("skipped") == 1
    assert effects(rows) == approx([summary()["regression", "7", "all"][0]] * 120)
    assert {row[-2] for row in rows[1:]} == {"7"} and supported(rows).all()
    assert "Warning" not in said


@pytest.mark.parametrize("size", [20, 400])
def test_blocks_with_unequal_shares_do_not_confound(run, summary, rng, size, tmp_path):
    site = np.repeat([0, 1], size)
    arm = 1 * ((np.arange(2 * size) % 5 == 0) != site)  # a fifth of one site, and four of the other
    x = rng.normal(site * 2)
    content = table(site=site, x=x, arm=arm, result=10 * site + rng.normal(arm))
    rows, said = run(content, "--block", "site")
    value, low, high, _ = summary()["regression" if size < 30 else "doubly robust", "1", "all"]
    assert low < 1 < high < low + 10 / size**0.5 and summary()["naive", "1", "all"][0] > 6
    assert effects(rows).mean() == approx(value) and "Randomisation does" not in said
    assert column(rows, "chance[1]") == approx(0.2 + 0.6 * site)
    (tmp_path / "new.csv").write_text("x\n1\n")
    assert supported(run(content, "--block", "site", "--predict", str(tmp_path / "new.csv"))[0])


@pytest.mark.parametrize("slope", [0, 4])
def test_rows_of_a_small_blocked_trial_differ_only_if_that_is_borne_out(run, summary, rng, slope):
    plots, x = field(rng, 2, 28), rng.normal(size=56)
    plots["result"] = plots["result"] / 4 + plots["arm"] * (1 + slope * x)
    rows, _ = run(table(**plots, x=x), "--block", "block")
    assert effects(rows).mean() == approx(summary()["regression", "1", "all"][0])
    assert np.polyfit(x, effects(rows), 1)[0] == approx(slope, rel=0.2, abs=1e-6)


def test_incomplete_blocks_are_answered_by_regression_however_large_the_arms(run, summary, rng):
    block, arm = np.arange(120) // 2, np.arange(120) % 3
    content = table(block=block, arm=arm, result=rng.normal(5 * block + arm, 0.1))
    rows, _ = run(content, "--block", "block")
    value = summary()["regression", "2", "all"][0]
    assert value == approx(2, abs=0.1) and column(rows, "effect[2]") == approx([value] * 120)


def test_blocks_that_connect_nothing_get_one_message(run, rng):
    arm = np.arange(24) % 4
    content = table(block=arm // 2, arm=arm, result=rng.normal(size=24))
    assert "no chain of shared blocks" in run(content, "--block", "block")[1]


def test_a_small_trial_honours_its_clusters(run, summary, rng):
    ward = np.arange(8).repeat(5)
    y = rng.normal(size=(8, 1)) + rng.normal(size=(8, 5))
    run(table(ward=ward, arm=ward // 4, result=y.ravel()), "--randomized", "--cluster", "ward")
    expected = stats.ttest_ind(y[4:].mean(1), y[:4].mean(1)).confidence_interval()
    assert summary()["regression", "1", "all"][1:3] == approx(expected, rel=1e-4)


def test_a_small_binary_trial_stays_between_0_and_1(run, summary):
    run(table(arm=[0] * 12 + [1] * 6, result=[0] * 11 + [1] * 7), "--randomized")
    found = summary()
    assert found["regression", "1", "all"][2] == found["adjusted mean", "1", "all"][2] == 1
    assert found["adjusted mean", "1", "all"][1] < 0.6  # six cures of six do not show that all are
    assert found["shrunken mean", "0", "all"][1] == 0


@pytest.mark.parametrize("flags", [[], ["--drop", "x"]])
def test_a_site_that_confounds_is_adjusted_for_in_the_rows_too(run, summary, rng, flags):
    site = np.arange(40).repeat(20)
    level = rng.normal(size=40)[site]
    arm, x = 1 * (rng.logistic(size=800) < level), rng.normal(size=800)
    content = table(site=site, x=x, arm=arm, result=rng.normal(level))
    rows, _ = run(content, "--cluster", "site", *flags)
    _, low, high, _ = summary()["doubly robust", "1", "all"]
    assert low < 0 < high < summary()["naive", "1", "all"][0] and low < effects(rows).mean() < high
