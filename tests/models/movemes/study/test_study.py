"""A study: its model against dense oracles, its promises in simulation, and its tables against sums by hand."""

import re

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from scipy import stats
from scipy.linalg import null_space
from scipy.special import expit, logsumexp
from support.routines import as_poses, routine

import pgm_motion as pgm
from pgm_motion.inference import trace_model
from pgm_motion.models.movemes.study import effects, overall
from pgm_motion.models.movemes.study.design import LOG_ODDS_OF_SHARES, Design, GroupProfile
from pgm_motion.models.movemes.study.study_page import verdicts

ANIMAL = np.array([0, 1, 2, 3, 4, 5, 6, 0, 1])
DESIGN = Design(np.column_stack([np.eye(2)[[0] * 4 + [1] * 5], np.arange(9) % 3]), ANIMAL, expit(LOG_ODDS_OF_SHARES))


def correlation(share):
    return (1 - share) * np.eye(9) + share * (ANIMAL[:, None] == ANIMAL)


def test_the_program_is_a_dense_student_t_of_the_residuals(double):
    values, basis = np.random.default_rng(0).normal(size=(9, 4)), null_space(DESIGN.predictors.T)
    gaps = []
    for typical, alikeness, usual in [(1.0, 2.0, 0.0), (0.3, 7.0, 3.0), (4.0, 0.5, -1.0)]:
        sites = {"typical_variance": [typical], "alikeness": [alikeness], "usual_share": [usual]}
        model = pyro.condition(effects.program, {name: torch.tensor(value) for name, value in sites.items()})
        evidence = trace_model(model, DESIGN.fits(values), np.zeros(4, int), 1).exact().log_evidence()
        shapes = [typical * basis.T @ correlation(share) @ basis for share in DESIGN.shares]
        dense = [stats.multivariate_t.logpdf(values.T @ basis, None, shape, 2 * alikeness) for shape in shapes]
        prior = stats.norm.logpdf(LOG_ODDS_OF_SHARES, usual, effects.SHARE_SPREAD)[:, None]
        pooled = stats.lognorm.logpdf([typical, alikeness], [2, 1], scale=[1, 2]).sum() + stats.norm.logpdf(usual, 0, 2)
        gaps.append(float(evidence) - pooled - logsumexp(dense + prior - logsumexp(prior), axis=0).sum())
    assert np.ptp(gaps) < 1e-6


def test_the_estimates_are_generalised_least_squares_on_the_rows_that_have_a_value():
    values = np.random.default_rng(0).normal(size=(9, 3))
    values[2, 1] = values[:4, 2] = np.nan
    fits, rows = DESIGN.fits(values), np.arange(9) != 2
    whiten = np.linalg.inv(np.linalg.cholesky(correlation(DESIGN.shares[5])[rows][:, rows]))
    estimate, squares, *_ = np.linalg.lstsq(whiten @ DESIGN.predictors[rows], whiten @ values[rows, 1])
    assert fits.coefficients[1, 5] == pytest.approx(estimate) and fits.squares[1, 5] == pytest.approx(squares[0])
    assert np.isnan(fits.coefficients[2]).all()


def test_a_mixtures_quantile_holds_its_share():
    rng = np.random.default_rng(0)
    students = effects.Students(rng.normal(0, 0.5, (50, 9)), rng.lognormal(0, 0.5, (50, 9)), rng.uniform(2, 9, (50, 9)))
    below = stats.t.cdf(students.quantile(0.975), students.freedom, students.centre, students.scale).mean(0)
    assert below == pytest.approx(0.975, abs=0.003)


def test_the_overall_probability_is_that_of_its_program_whose_density_is_one(double):
    rng = np.random.default_rng(0)
    usage, moves = rng.normal(size=(5, 3)) + np.eye(5, 1), rng.normal(size=(5, 12))
    leanings = overall.Leanings.of(usage, moves)
    exact = trace_model(overall.program, leanings, np.eye(5)[0]).exact().marginals()["differs"][1]
    assert overall.overall(GroupProfile(usage, np.eye(5)), GroupProfile(moves, np.eye(5)), rng)[0] == pytest.approx(
        float(exact)
    )
    directions = stats.uniform_direction(5).rvs(40_000, random_state=0)
    factors = np.exp(leanings.log_bayes_factors(directions))
    assert factors.mean() == pytest.approx(1, abs=4 * stats.sem(factors))


def two_groups(first, second, *covariates):
    predictors = np.column_stack([np.eye(2).repeat([first, second], 0), *covariates])
    return Design(predictors, np.arange(first + second), np.zeros(1))


def paired(first, second, pairs):
    animal = np.r_[:first, :pairs, first : first + second - pairs]
    return Design(np.eye(2).repeat([first, second], 0), animal, expit(LOG_ODDS_OF_SHARES))


def overall_answer(design, values, shuffles, rng):
    contrast = np.eye(design.predictors.shape[1])[1] - np.eye(design.predictors.shape[1])[0]
    usage, moves = (design.profile(table, contrast, shuffles) for table in np.split(values, [5], axis=1))
    return overall.overall(usage, moves, rng)


def overall_p_value(design, values, rng):
    return overall_answer(design, values, design.shuffles(400, rng), rng)[1]


def own_usage_and_chance_transitions(design, rng):
    """Skewed. An animal keeps its usage from one recording to the next, and nothing of its transitions."""
    share = np.where(np.arange(30) < 5, 0.95, 0)
    of_animal, of_row = rng.normal(size=(2, len(design.animal), 30))
    return np.exp(0.8 * (np.sqrt(share) * of_animal[design.animal] + np.sqrt(1 - share) * of_row))


@pytest.mark.parametrize("design", [paired(6, 6, 6), paired(3, 3, 3), paired(4, 10, 3), paired(6, 6, 1)])
def test_the_overall_question_keeps_its_level_with_paired_animals(design):
    rng, studies = np.random.default_rng(0), 300
    p_values = [overall_p_value(design, own_usage_and_chance_transitions(design, rng), rng) for _ in range(studies)]
    assert sum(np.array(p_values) < 0.05) <= stats.binom.ppf(0.995, studies, 0.05)


def test_a_shuffle_keeps_each_animal_whole_and_weighs_as_the_shuffled_study_would():
    rng, design = np.random.default_rng(0), paired(5, 7, 3)
    values, shuffles = own_usage_and_chance_transitions(design, rng), design.shuffles(200, rng)
    is_same = design.animal[:, None] == design.animal
    assert all((is_same[order][:, order] == is_same).all() for order in shuffles)
    assert set(shuffles[:, 0]) == {0, 1, 2, 5, 6, 7}
    again = np.array([overall_answer(design, values[order.argsort()], shuffles[:1], rng)[0] for order in shuffles])
    probability, p_value = overall_answer(design, values, shuffles, rng)
    assert np.mean(again > probability + 1e-9) <= p_value <= np.mean(again > probability - 1e-9)


@pytest.mark.parametrize("design", [two_groups(5, 5), two_groups(4, 4, np.arange(8) % 2), two_groups(3, 7, range(10))])
def test_the_overall_question_keeps_its_level_however_the_measures_are_correlated(design):
    rng, rows = np.random.default_rng(0), len(design.animal)
    loadings = rng.normal(size=(2, 30)) * [[3], [1]]
    tables = [rng.normal(size=(rows, 2)) @ loadings + rng.normal(size=(rows, 30)) for _ in range(200)]
    assert stats.kstest([overall_p_value(design, table, rng) for table in tables], "uniform").pvalue > 0.01


def test_an_odd_animal_in_a_small_group_is_no_difference_of_groups():
    rng, studies = np.random.default_rng(0), 600
    tables = rng.lognormal(0, 1.5, (studies, 33, 12))
    findings = sum(overall_p_value(two_groups(3, 30), table, rng) < 0.05 for table in tables)
    assert stats.binom.ppf(0.005, studies, 0.05) <= findings <= stats.binom.ppf(0.995, studies, 0.05)


def test_three_animals_a_group_can_differ_though_they_have_only_ten_shuffles():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(6, 12)) + 10 * (np.arange(6) < 3)[:, None]
    assert overall_p_value(two_groups(3, 3), values, rng) < 0.01


def simulated(rng, sheet, shift, labels=8):
    """Animals differ along a trait that moves many movemes together, and one's recordings differ less."""
    animal = pd.factorize(sheet.get("animal", sheet["file"]))[0]
    traits = np.outer(rng.normal(size=len(sheet)), rng.normal(0, 0.3, labels)) + rng.normal(
        0, 0.3, (len(sheet), labels)
    )
    lengths = 50 * np.exp(traits[animal] + rng.normal(0, 0.05, traits.shape) + shift)
    tables = []
    for file, own in zip(sheet["file"], lengths, strict=True):
        label = np.concatenate([rng.permutation(labels) for _ in range(12)])
        stop = np.ceil(own[label]).cumsum()
        tables.append(pd.DataFrame({"file": file, "start": np.append(0, stop[:-1]), "stop": stop, "label": label}))
    return pd.concat(tables)


def sheet_of(groups, **columns):
    return pd.DataFrame({"file": [f"m{number}" for number in range(len(groups))], "group": list(groups)} | columns)


def first_longer(is_longer, by=1.0):
    return by * np.outer(is_longer, np.arange(8) == 0)


def test_null_studies_stay_quiet_and_their_intervals_cover():
    rng, sheet = np.random.default_rng(0), sheet_of("aaaaabbbbb")
    studies = [pgm.compare_bouts(simulated(rng, sheet, 0), sheet, fps=25, seed=seed) for seed in range(16)]
    table = pd.concat(study.differences for study in studies)
    assert sum(study.overall["differs"].any() for study in studies) <= stats.binom.ppf(0.99, 16, 0.05)
    assert 0.88 < ((table["low"] < 0) & (table["high"] > 0)).mean() < 1


def test_two_paired_animals_do_not_make_the_others_count_for_nothing():
    sheet = sheet_of("a" * 12 + "b" * 12, animal=[*range(22), 0, 1])
    bouts = simulated(np.random.default_rng(0), sheet, first_longer(sheet["group"] == "b"))
    mixed, apart = (pgm.compare_bouts(bouts, own, fps=25) for own in (sheet, sheet.drop(columns="animal")))
    widths = [(study.differences["high"] - study.differences["low"]).mean() for study in (mixed, apart)]
    assert mixed.overall["differs"][0] and mixed.differences["differs"][0] and widths[0] < widths[1]
    assert "Higher in b than in a: moveme 0 (" in verdicts(mixed)[1]


def test_animals_are_their_own_controls():
    sheet = sheet_of("a" * 6 + "b" * 6, animal=[*range(6)] * 2)
    bouts = simulated(np.random.default_rng(0), sheet, first_longer(sheet["group"] == "b", 0.25))
    paired, apart = (pgm.compare_bouts(bouts, own, fps=25) for own in (sheet, sheet.drop(columns="animal")))
    assert paired.differences["differs"][0] and not apart.differences["differs"].any()


def test_transitions_do_not_borrow_the_usages_share_of_the_animal():
    sheet = sheet_of("a" * 6 + "b" * 6, animal=[*range(6)] * 2)
    study = pgm.compare_bouts(simulated(np.random.default_rng(0), sheet, 0), sheet, fps=25)
    share = expit(study.posterior["posterior"]["usual_share"]).median(["chain", "draw"]).to_series()
    assert share["usage usage"] > 0.9 and share["transitions rate"] < 0.2


def test_a_covariate_explains_what_would_pass_for_the_groups():
    sex = ["f"] * 8 + ["m"] * 2 + ["F"] * 2 + ["m"] * 8
    sheet = sheet_of("a" * 10 + "b" * 10, Sex=sex, dose=[0] * 10 + [5] * 10, age=np.arange(20) % 7)
    bouts = simulated(np.random.default_rng(0), sheet, first_longer(sheet["Sex"] == "m", 2))
    with pytest.warns(UserWarning, match="'dose' is not adjusted for"):
        adjusted = pgm.compare_bouts(bouts, sheet, fps=25)
    plain = pgm.compare_bouts(bouts, sheet, fps=25, covariates=[])
    assert plain.differences["low"][0] > 0 and adjusted.differences["low"][0] < 0 < adjusted.differences["high"][0]
    found = adjusted.covariates.query("differs and table == 'usage' and name == '0'")
    assert found[["covariate", "level"]].to_numpy().tolist() == [["Sex", "m"]] and found["difference"].item() > 0
    with pytest.raises(pgm.InputError, match="'dose' cannot be a covariate"):
        pgm.compare_bouts(bouts, sheet, fps=25, covariates=["Dose"])


@pytest.mark.parametrize("how", [{"reference": ["", "", "", "", "x", "x"]}, {"Reference": "WT"}, {}])
def test_a_reference_group_comes_first_and_the_difference_is_the_subtraction(how):
    sheet = sheet_of(["a", "a", "b", "b", "wt", "wt"], **how)
    study = pgm.compare_bouts(
        simulated(np.random.default_rng(0), sheet, 0), sheet, fps=25, reference=None if how else "wt"
    )
    assert study.overall[["first_group", "second_group"]].to_numpy().tolist() == [["wt", "a"], ["wt", "b"]]
    table, means = study.differences, study.usage.groupby(["group", "moveme"])["usage"].mean()
    assert table["first_usage"][:8].to_numpy() == pytest.approx(means["wt"].to_numpy(), abs=1e-8)
    assert table["difference"].to_numpy() == pytest.approx(table["second_usage"] - table["first_usage"], abs=1e-8)


def test_a_persons_bouts_are_measured_in_each_bin():
    rows = [("m0", 10, 30), ("m0", 20, 40), ("m0", 90, 120), ("m1", 150, 160), ("m2", 0, 5), ("m3", 0, 7)]
    bouts = pd.DataFrame(rows, columns=["file", "start", "stop"]).assign(label="rear")
    study = pgm.compare_bouts(bouts, sheet_of("aabb", seconds=20), fps=10, bin_seconds=10)
    values = study.measures.pivot_table("value", ["file", "bin"], "measure", dropna=False)
    expected = [[40, 12, 3, 1], [20, 0, np.nan, 0], [0, 0, np.nan, 10], [10, 6, 1, 5]]
    assert values[["time", "bouts", "length", "latency"]][:4].to_numpy() == pytest.approx(
        np.array(expected), nan_ok=True
    )
    assert study.behaviours.query("measure == 'time'")["difference"].tolist() == pytest.approx([-14, -15])


def freezing(stops, **columns):
    return pd.DataFrame({"file": sheet_of(stops)["file"], "start": 0, "stop": stops, "label": "freeze"} | columns)


@pytest.mark.parametrize("pair", ["pair", "a + b"])
def test_one_bout_is_no_whole_recording_and_a_pairs_bout_adds_no_animal(pair):
    fights = freezing([7, 9], individual=pair, label="fight")
    bouts = pd.concat([freezing([10, 12, 50, 52], individual="a"), fights])
    study = pgm.compare_bouts(bouts, sheet_of("aabb", seconds=200), fps=1)
    time = study.behaviours.query("measure == 'time'").set_index("behaviour")[["first_mean", "second_mean"]]
    assert time.loc["freeze"].tolist() == pytest.approx([5.5, 25.5]) and time.loc["fight"].tolist() == [4, 0]


def test_cages_dates_and_notes_are_not_adjusted_for():
    columns = {"cage": np.arange(8) // 2, "date": 20240130 + np.array([0, 0, 1, 1, 71, 71, 72, 72])}
    sheet = sheet_of("aaaabbbb", notes=["ok"] * 7 + ["limp"], **columns)
    with pytest.warns(UserWarning, match="not adjusted for") as caught:
        study = pgm.compare_bouts(freezing([10, 12, 11, 13, 50, 52, 51, 49]), sheet, fps=1)
    assert len(caught) == 3 and study.covariates.empty and study.behaviours["differs"].any()


@pytest.mark.parametrize(
    ("stops", "message"),
    [([5, 5, 5, 5], "exactly alike"), ([5, 6, 7], "did nothing"), ([5, 1.039, 7, 8], "whole frames")],
)
def test_bouts_that_cannot_be_compared_are_named(stops, message):
    with pytest.raises(pgm.InputError, match=message):
        pgm.compare_bouts(freezing(stops), sheet_of("aabb"), fps=10)


def test_boris_bouts_need_no_frame_rate_and_others_do():
    times = {"Start (s)": [1, 2, 3, 4, 50], "Stop (s)": [2, 4, 6, 8, 60]}
    events = pd.DataFrame({"Behavior": "rear", **times, "Media file name": [f"m{n}.mp4" for n in (0, 1, 2, 3, 3)]})
    study = pgm.compare_bouts(events, sheet_of("aabb"))
    assert study.measures.query("measure == 'time'")["value"].to_numpy() == pytest.approx(np.array([1, 2, 3, 14]) / 0.6)
    bouts = pd.DataFrame({"file": ["m0", "m1"], "start": [0, 9], "stop": [5, 3], "label": "rear"})
    for fps, message in [(None, "give their rate"), (25, "row 1: it must start")]:
        with pytest.raises(pgm.InputError, match=message):
            pgm.compare_bouts(bouts, sheet_of("aabb"), fps=fps)


def test_the_command_compares_bouts_and_no_table_stops_in_silence(command, tmp_path):
    sheet = sheet_of("aaaabbbb")
    sheet.to_csv("groups.csv", sep=";", index=False)
    simulated(np.random.default_rng(0), sheet, 0, labels=30).to_csv("bouts.csv", index=False)
    assert command("compare --bouts bouts.csv --groups groups.csv -o out.csv --fps 25 --bin-seconds 90")[0] == 0
    assert f"first 200 of {len(pd.read_csv('out.csv'))} rows" in (tmp_path / "out.html").read_text()
    assert "--bouts alone" in command("compare --groups groups.csv -o out.csv")[2]


def test_a_study_from_files_to_a_report(learned, command, tmp_path):
    poses, truth = routine()
    starts = np.arange(0, len(truth), 240)
    label = np.where(truth[starts] == 2, "$bow^$", "none")
    labels = pd.DataFrame({"file": "the data frame", "start": starts, "stop": starts + 240, "label": label})
    learned.teach([as_poses(poses)], labels).save("model.nc")
    (tmp_path / "study").mkdir()
    for number in range(8):
        as_poses(routine(number, [0, 1, 1 + number % 2])[0]).to_csv(f"study/m{number}.csv", index=False)
    (tmp_path / "arena.toml").write_text("[arena.zones.start]\npoints = [[0, 0]]\nmargin = 0.2\n")
    sheet = pd.DataFrame({"File": [f"m{number}.csv" for number in range(8)], "Group": ["<b>wild", "=KO"] * 4})
    sheet.to_csv("study/groups.csv", index=False)
    line = "compare model.nc study --groups study/groups.csv -o out.csv --arena arena.toml"
    status, said, _ = command(line)
    assert status == 0 and re.search(r"Higher in =KO than in <b>wild: .*time of \$bow", said)
    assert pd.read_csv("out.csv")["differs"].any() and "<b>wild" not in (tmp_path / "out.html").read_text()
    assert pd.read_csv("out.usage.csv").groupby("file")["usage"].sum().to_numpy() == pytest.approx(1)
    time = pd.read_csv("out.behaviours.csv").set_index("measure").loc["time"]
    assert time["differs"] and time["difference"] == pytest.approx(100 / 3, abs=3)
    assert set(pd.read_csv("out.zones.csv")["zone"]) == {"arena", "start"}
    assert len(list(tmp_path.glob("out.*.svg"))) == 5
    sheet[1:].to_csv("study/groups.csv", index=False)
    assert "has no row for study/m0.csv" in command(line)[2]
