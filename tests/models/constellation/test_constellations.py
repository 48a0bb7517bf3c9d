from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import TraceEnum_ELBO
from scipy.special import logsumexp, softmax
from sklearn.metrics import roc_auc_score
from support.planted import examples, planted

import pgm_motion as pgm
from pgm_motion.inference import trace_model
from pgm_motion.models import Constellation, Space
from pgm_motion.models.constellation import matching
from pgm_motion.models.constellation.messages import descend, pass_up

pytestmark = pytest.mark.usefixtures("double")


def crowded(seed, **options):
    """One frame in which parts compete for points."""
    fitted = planted(seed, blur=2.0, extent=3.0, **options)
    table = fitted.simulate(12, clutter=1, seed=seed).table
    return fitted, pgm.read(table[table["frame"] == table["frame"].mode()[0]])


def log_joint(program, clouds, labels):
    values = {f"label_{name}": torch.tensor(n + 1) for name, n in zip(program.fitted.names, labels, strict=True)}
    conditioned = poutine.condition(program, values | {"present": torch.tensor(1.0)})
    return float(poutine.trace(conditioned).get_trace(clouds).log_prob_sum()) + np.log(2)


@given(st.integers(0, 1000), st.sampled_from([None, (0, 1)]))
def test_messages_give_the_relaxed_programs_evidence(seed, parents):
    fitted, frame = crowded(seed, parents=parents)
    program = fitted.program(relaxed=True)
    (clouds,) = program.observe(frame)
    ours = np.logaddexp(0, logsumexp(pass_up(fitted.parts, clouds, best=False).below[0])) - np.log(2)
    stock = -TraceEnum_ELBO(max_plate_nesting=0).loss(program, lambda _: None, clouds)
    assert ours == pytest.approx(stock, abs=1e-5)


def test_messages_give_the_junction_trees_marginals_for_twelve_parts_among_200_points():
    fitted = planted(0, poses=3, blur=2.0)
    table = fitted.simulate(8, clutter=100, seed=0).table
    program = fitted.program(relaxed=True)
    (clouds,) = program.observe(pgm.read(table[table["frame"] == table["frame"].mode()[0]]))
    exact = trace_model(poutine.condition(program, {"present": torch.tensor(1.0)}), clouds).exact()
    roots = pass_up(fitted.parts, clouds, best=False).below[0]
    assert len(fitted.parts) == 12
    assert logsumexp(roots) == pytest.approx(float(exact.log_evidence()) + np.log(2))
    assert softmax(roots) == pytest.approx(exact.marginals()[f"label_{fitted.names[0]}"][1:].numpy(), abs=1e-8)


@given(st.integers(0, 1000))
def test_a_labelings_score_is_the_programs_log_joint(seed):
    fitted, frame = crowded(seed)
    (clouds,) = fitted.program().observe(frame)
    messages = pass_up(fitted.parts, clouds, best=False)
    labels, scores, _ = descend(fitted.parts, clouds, messages, np.arange(3), np.random.default_rng(seed))
    assert scores.sum(1) == pytest.approx([log_joint(fitted.program(), clouds, each) for each in labels])


@pytest.mark.parametrize("seed", range(4))
def test_importance_sampling_agrees_with_the_junction_tree_on_the_full_program(seed, monkeypatch):
    monkeypatch.setattr(matching, "PARTICLES", 200_000)
    fitted, frame = crowded(seed)
    (clouds,) = fitted.program().observe(frame)
    exact = trace_model(poutine.condition(fitted.program(), {"present": torch.tensor(1.0)}), clouds).exact()
    marginals, error = (
        pgm.infer(fitted, frame)["marginals"],
        4 / np.sqrt(matching.PARTICLES / 20),
    )  # weights are uneven here
    assert marginals["log_odds"].item() == pytest.approx(float(exact.log_evidence()) + np.log(2), abs=error)
    seen = [1 - float(exact.marginals()[f"label_{name}"][0]) for name in fitted.names]
    assert ((1 - marginals["missing"]) / marginals["present"]).values[0] == pytest.approx(seen, abs=error / 2)


@pytest.mark.parametrize("poses", [1, 2, 3])
def test_pruning_recovers_the_planted_number_of_partial_models(poses):
    declared = Constellation(spaces={"volume": Space(), "slices": Space(augmented=1, models=5)})
    table = examples(planted(poses, poses=poses), 0)
    assert len(set(pgm.fit(declared, table).models)) == 1 + poses
    assert len(set(pgm.fit(declared.but(pruning=False), table).models)) == 6


def test_the_constraint_keeps_a_partial_model_in_one_slice():
    declared = Constellation(spaces={"volume": Space(), "slices": Space(augmented=1)})
    for constrained in (True, False):
        fitted = pgm.fit(declared.but(constrained=constrained), examples(planted(0), 0))
        assert [part.variance[2] == 0 for part in fitted.parts] == [False] * 4 + [constrained] * 2


def test_an_augmented_axis_may_be_unknown():
    table = examples(planted(0), 0)
    table.loc[table["space"] == "slices", "z"] = np.nan
    fitted = pgm.fit(Constellation(spaces={"volume": Space(), "slices": Space(augmented=1)}), table)
    assert np.isinf(fitted.parts[3].variance[2])
    assert (pgm.infer(fitted, table)["marginals"]["present"] > 0.5).mean() > 0.9


def test_from_a_declaration_to_labels_and_a_report(command, tmp_path):
    truth = planted(5)
    examples(truth, 0).to_csv("train.csv", index=False)
    shown = truth.simulate(60, seed=1).table
    shown.to_csv("test.csv", index=False)
    (tmp_path / "two.toml").write_text("[constellation.spaces]\nvolume = {}\nslices = { augmented = 1, models = 2 }\n")
    assert command("fit two.toml train.csv -o model.nc")[0] == 0
    assert command("label model.nc test.csv -o out.csv --scores scores.csv --posterior p.nc")[0] == 0
    assert command("report p.nc -o page.html")[0] == 0
    labeled, there = pd.read_csv("out.csv"), (shown["label"] != "").groupby(shown["frame"]).any()
    assert roc_auc_score(there, pd.read_csv("scores.csv")["log_odds"]) > 0.95
    assert pd.crosstab(labeled["input_label"], labeled["label"]).max(axis=1).sum() > 0.8 * (shown["label"] != "").sum()
    assert not labeled.dropna(subset="label").duplicated(["frame", "label"]).any()
    assert pgm.infer(pgm.load("model.nc"), "test.csv")["posterior"].equals(pgm.load("p.nc")["posterior"])
    assert "6 parts in 2 partial models" in (tmp_path / "page.html").read_text()


def test_an_empty_space_is_no_error():
    fitted = planted(0)
    table = fitted.simulate(6, seed=0).table
    assert pgm.infer(fitted, table[table["space"] == "volume"])["marginals"]["missing"][:, 3:].min() == 1
    assert (pgm.infer(fitted, table[table["space"] == "slices"])["labels"]["label"] == "").all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="space"), "no column 'space'"),
        (lambda table: table.replace("slices", "slice"), "did you mean 'slices'"),
        (lambda table: table.drop(columns="appearance_a"), "no column 'appearance_a'"),
        (lambda table: table.assign(y=table["y"].mask(table["frame"] == 2)), "in frame 2 lacks"),
        (lambda table: table.drop(columns="z"), "are 2D"),
        (lambda table: table.assign(z=table["z"].where(table["space"] == "volume")), "had in training"),
    ],
)
def test_bad_points_are_named(change, message):
    with pytest.raises(pgm.InputError, match=message):
        pgm.infer(planted(0), change(planted(0).simulate(4).table))


def test_a_broken_tree_does_not_load(tmp_path):
    fitted = planted(0)
    replace(fitted, parts=[*fitted.parts[:-1], fitted.parts[-1]._replace(parent=9)]).save(tmp_path / "model.nc")
    with pytest.raises(pgm.InputError, match="damaged"):
        pgm.load(tmp_path / "model.nc")
