"""Every kind of run becomes a tree on which ArviZ works, and a page."""

import re

import arviz_plots
import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from pyro.infer import NUTS, config_enumerate
from pyro.infer.autoguide import AutoNormal
from support.chains import run
from support.oracles import random_network
from support.pyro_models import clusters, hierarchy, mixture

import pgm_motion as pgm
from pgm_motion.inference import JunctionTreeGuide, LoopyGuide, SamplePropagation, hide_discrete, trace_model
from pgm_motion.posterior import diagnose, indicators, to_datatree, write_report

pytestmark = pytest.mark.filterwarnings("ignore:num_chains", "ignore:Estimated shape", "ignore::RuntimeWarning")
DATA = torch.tensor([-2.0, -1.5, 0.1, 1.8, 2.2, 30.0])
RUNS = {
    "sample propagation": lambda: to_datatree(run(SamplePropagation(mixture), DATA, draws=40)),
    "stock NUTS": lambda: to_datatree(run(NUTS(config_enumerate(clusters)), DATA, draws=40)),
    "junction tree": lambda: to_datatree(JunctionTreeGuide(mixture), DATA, draws=30),
    "loopy": lambda: to_datatree(LoopyGuide(mixture), DATA, draws=30),
    "with an autoguide": lambda: to_datatree(JunctionTreeGuide(clusters, continuous=AutoNormal), DATA, draws=20),
    "stock guide": lambda: to_datatree(AutoNormal(hide_discrete(clusters)), DATA, draws=20),
    "exact": lambda: to_datatree(trace_model(mixture, DATA).exact(), draws=30),
}


def assert_arviz_works(tree, path):
    assert len(arviz_stats.summary(tree)) and arviz_stats.rhat(tree) and arviz_stats.ess(tree)
    assert np.isfinite(arviz_stats.loo(tree).elpd)
    assert len(arviz_stats.compare({"a": tree, "b": tree})) == 2
    varying = indicators(tree, most=2)
    for plot in (arviz_plots.plot_trace, arviz_plots.plot_rank, arviz_plots.plot_dist):
        plot(varying, backend="matplotlib")
    plt.close("all")
    tree.to_netcdf(path, engine="h5netcdf")
    xr.testing.assert_equal(pgm.load(path), tree)


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.feature
def test_any_run_becomes_a_tree_and_a_page(name, tmp_path):
    tree = RUNS[name]()
    assert tree["posterior"]["z"].dims == ("chain", "draw", "data") and tree["posterior"]["z"].dtype == np.int64
    assert tree["observed_data"]["y"].dims == ("data",) and tree["log_likelihood"]["y"].dims[2:] == ("data",)
    assert np.isfinite(tree["sample_stats"]["lp"]).all()
    assert_arviz_works(tree, tmp_path / "posterior.nc")
    write_report(tree, tmp_path / "page.html")
    assert "z[5]" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("recipe", ["search", "sample-propagation"])
def test_a_bodys_posterior_suits_arviz(recipe, fitted, display, tmp_path):
    tree = pgm.infer(fitted, display.table.query("frame < 4"), recipe=recipe)
    assert_arviz_works(tree, tmp_path / "posterior.nc")
    assert diagnose(tree).loc["present", "varying"] == 0
    r_hat = diagnose(tree).loc["scale", "r_hat"]
    assert np.isnan(r_hat) if recipe == "search" else r_hat < 1.1


def test_loo_sums_out_a_points_own_site():
    expected = trace_model(mixture, DATA).exact().log_evidence().item()
    assert arviz_stats.loo(RUNS["exact"]()).elpd == pytest.approx(expected, rel=1e-5)


@pytest.mark.feature
def test_compare_prefers_the_better_body(walks, fitted, display):
    trees = {"phases": pgm.infer(fitted, display), "one": pgm.infer(pgm.fit(pgm.models.Body(phases=1), walks), display)}
    assert arviz_stats.compare(trees).index[0] == "phases"


def test_sites_outside_plates_and_deterministic_ones():
    network, _ = random_network(0)

    def model():
        network()
        pyro.deterministic("twice", 2 * pyro.sample("pair", dist.OneHotCategorical(torch.ones(2))))

    tree = to_datatree(JunctionTreeGuide(model), draws=10, dims={"pair": ["side"]}, coords={"side": ["l", "r"]})
    assert (tree["posterior"]["twice"].values == 2 * tree["posterior"]["pair"].values).all()
    assert tree["posterior"]["pair"]["side"].values.tolist() == ["l", "r"] and set(tree["observed_data"]) == {
        "y0",
        "y1",
        "y2",
    }


def test_r_hat_of_labels_ignores_their_order():
    labels = np.stack([np.ones(100, int), np.tile([0, 2], 50)])  # equal means, and no value in common
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset({"z": (("chain", "draw"), labels, {"unordered": 1})})})
    assert diagnose(tree).loc["z", "disagreeing"] == 3


def test_the_page_is_self_contained_and_names_stay_text(walks, display, tmp_path):
    name = "<script>$x^{</script>"
    fitted = pgm.fit(pgm.models.Body(phases=4), [walk.table.replace({"head": name}) for walk in walks])
    write_report(pgm.infer(fitted, pgm.Recording(display.table, "<b>.csv")), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;" in page
    assert {link[:10] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image"}


def test_loo_joins_several_sites_and_leaves_out_masked_observations():
    assert arviz_stats.loo(to_datatree(JunctionTreeGuide(random_network(0)[0]), draws=50)).n_data_points == 3
    mask = torch.tensor([[True, False], [True, True]])
    tree = to_datatree(JunctionTreeGuide(hierarchy), torch.randn(2, 2), mask, draws=50)
    assert tree["log_likelihood"]["observation"].values.tolist() == ["y[0, 0]", "y[1, 0]", "y[1, 1]"]


@pytest.mark.parametrize("name", ["bouts", "labeled_points", "diagnose", "fill_gaps", "plot_timeline", "class_table"])
def test_a_model_in_place_of_a_posterior_is_named(name, fitted):
    with pytest.raises(pgm.InputError, match="not a GaussianBody"):
        getattr(pgm.posterior, name)(fitted)
