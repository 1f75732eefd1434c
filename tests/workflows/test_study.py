import io
import json
import shutil
import subprocess
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from recsys_plugins import Experiment, Recommender, run, study, tune
from recsys_plugins.evaluation.metrics import per_user
from recsys_plugins.store.studies import saved_studies
from recsys_plugins.workflows.jobs import plan_jobs
from recsys_plugins.workflows.study_file import StudyFile
from tests.helpers import ROOT, clustered_events, recsys
from tests.workflows.made_up import TOY, diary_lines

LEAD = "ndcg@10"
ODD_NAME = "50% of $a_b & c"


def write_study(**changes):
    """In a folder of its own, beside its data and its plugin."""
    Path("paper").mkdir(exist_ok=True)
    for seed, name in enumerate(["first", "second"]):
        clustered_events(seed=seed).to_csv(f"paper/{name}.csv", index=False)
    shutil.copy(TOY.rpartition(":")[0], "paper/toy.py")
    datasets = ["first.csv", {"dataset": "second.csv", "name": ODD_NAME, "protocol": "ratio"}]
    plan = {"datasets": datasets, "models": ["Pop", "Random", "toy.py:Toy"], "trials": 3, "seeds": 2}
    Path("paper/study.yaml").write_text(json.dumps(plan | changes))
    return "paper/study.yaml"


def test_the_figures_equal_those_of_tune_and_run_by_hand():
    results = recsys("study", write_study(), "--json").json["results"]
    cells = {cell["model"]: cell for cell in results if cell["dataset"] == "first"}
    assert len(results) == 6 and [cell["trials"] for cell in cells.values()] == [0, 0, 3]

    tuned = tune(TOY, 3, "paper/first.csv", out="by hand")
    by_hand = run(["Pop", "Random", TOY], "paper/first.csv", out="by hand", seeds=2, configs=[tuned.config])
    stage, values = by_hand.experiment.split.stage("test"), {}
    for first in by_hand.runs:
        seeds = [per_user(saved.lists("test"), stage, [10])[LEAD] for saved in first.seed_runs()]
        values[first.model] = np.mean(seeds, axis=0)
        assert cells[first.model]["test"][LEAD] == pytest.approx(fmean(map(fmean, seeds)))
        assert cells[first.model]["sd"][LEAD] == pytest.approx(stdev(map(fmean, seeds)), abs=1e-9)
    low, high = sorted(stats.ttest_rel(values[name], values["Toy"]).pvalue for name in ("Pop", "Random"))
    holm = sorted(cells[name]["p_value"] for name in ("Pop", "Random"))
    assert holm == pytest.approx([2 * low, max(2 * low, high)], rel=1e-6, abs=0)
    assert [(cell["best"], cell["p_value"] is None) for cell in cells.values()] == [(False, False)] * 2 + [(True, True)]


def test_an_ablation_has_named_variants_with_their_own_spaces_in_several_metrics():
    variant = "w/o power"
    models = [
        {"model": "toy.py:Toy", "space": {"noise": [0.02, 0.03]}},
        {"model": "toy.py:Toy", "name": variant, "settings": {"power": 0, "noise": 9}},
    ]
    file = write_study(datasets=["first.csv"], models=models, metrics=["recall@5", "MRR"])
    outcome = recsys("study", file, "--json", "--to", "table.tex")
    full, ablated = outcome.json["results"]
    assert (full["trials"], ablated["model"], ablated["trials"], ablated["settings"]["power"]) == (3, variant, 0, 0)
    assert full["settings"]["noise"] in (0.02, 0.03) and f"{variant} has nothing to search" in outcome.stderr

    experiment = Experiment.latest()
    stage, latex = experiment.split.stage("test"), Path("table.tex").read_text()
    for metric, test in {"recall@5": ablated, "mrr@10": ablated["further_metrics"]["mrr@10"]}.items():
        values = [
            np.mean([per_user(seed.lists("test"), stage, [5, 10])[metric] for seed in saved.seed_runs()], axis=0)
            for saved in map(experiment.run, ["Toy", variant])
        ]
        assert ablated["test"][metric] == pytest.approx(values[1].mean())
        assert test["p_value"] == pytest.approx(stats.ttest_rel(*values).pvalue) and not test["best"]
        assert rf"{ablated['test'][metric]:.4f} $\pm$ {ablated['sd'][metric]:.4f}$^\dagger$" in latex
    assert "first, Recall@5 & first, MRR@10" in latex
    assert len(Recommender(experiment.run(variant)).recommend("u0", k=3).items) == 3

    runs = len(experiment.runs())
    assert study(file).to_json() == outcome.json and len(experiment.runs()) == runs


def test_a_study_resumes_and_repeats_nothing():
    settings = {"Toy": {"diary": "diary", "interrupt_at": 7}}
    with pytest.raises(KeyboardInterrupt):
        study(write_study(settings=settings))
    resumed = study("paper/study.yaml")
    assert len(diary_lines()) == 2 * (3 + 2) + 1, "the trials and seeds of two datasets, and the interrupted one"
    assert resumed.to_frame().equals(study(write_study(), "unbroken").to_frame())

    more = study(write_study(settings=settings, seeds=3))
    assert len(diary_lines()) == 11 + 2 and more.results != resumed.results
    assert study(write_study(settings=settings)) == resumed == saved_studies("saved")[0]
    assert len(diary_lines()) == 13


def test_a_failed_cell_or_dataset_costs_no_other():
    datasets = ["absent.csv", {"dataset": "first.csv", "settings": {"Toy.mood": "fails"}}, "second.csv"]
    outcome = recsys("study", write_study(datasets=datasets, seeds=[7]), "--to", "table.json")
    content = json.loads(Path("table.json").read_text())
    assert outcome.code == 1 and "Toy failed on first: Every trial failed" in outcome.stdout
    assert [cell["dataset"] for cell in content["failed"]] == ["absent"] * 3 + ["first"]
    assert [cell["sd"][LEAD] for cell in content["results"]] == [None] * 5


def test_every_format_holds_the_table():
    file = write_study(trials=0)
    toy = recsys("study", file, "--json").json["results"][2]
    figure = f"{toy['test'][LEAD]:.4f} ± {toy['sd'][LEAD]:.4f}"
    for options in ([], ["--format", "markdown"]):
        text = recsys("study", file, *options).stdout
        assert f"**{figure}**" in text and "± 0.0000†" in text
        assert "No model was tuned" in text and "protocol ratio" in text
    frame = pd.read_csv(io.StringIO(recsys("study", file, "--format", "csv").stdout))
    assert frame.loc[2, f"test.{LEAD}"] == pytest.approx(toy["test"][LEAD])

    recsys("study", file, "--to", "table.tex")
    latex = Path("table.tex").read_text()
    assert latex.isascii() and latex.count(r"\begin{table}") == 1 and r"50\% of \$a\_b \& c" in latex
    if shutil.which("pdflatex"):
        page = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
        subprocess.run(["pdflatex", "-halt-on-error", page], check=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 3}, "Did you mean 'seeds'"),
        ({"seeds": 0}, "number of seeds"),
        ({"seeds": [1, 1]}, "listed twice"),
        ({"models": ["Pop", "Popp"]}, "Did you mean 'Pop'"),
        ({"models": ["Pop", {"model": "Random", "name": "pop"}]}, "Two models of the study are called 'pop'"),
        ({"models": [{"model": "Pop", "name": "MixedHybrid"}]}, "give a name"),
        ({"models": [{"model": "toy.py:Toy", "setings": {}}]}, "Did you mean 'settings'"),
        ({"models": [{"model": "toy.py:Toy", "space": {"nois": [1, 2]}}]}, "Did you mean 'noise'"),
        ({"metrics": ["recal@5"]}, "Did you mean 'recall'"),
        ({"models": []}, "study.models"),
        ({"datasets": ["first.csv", "other/first.csv"]}, "two datasets are called 'first'"),
        ({"datasets": ["first.csv", {"dataset": "second.csv", "protocol": "lo"}]}, "Did you mean 'loo'"),
        ({"settings": {"Toy": {"nois": 1}}}, "Did you mean 'noise'"),
    ],
)
def test_mistakes_are_named_before_any_work(changes, message):
    outcome = recsys("study", write_study(**changes))
    assert outcome.code == 1 and message in outcome.stderr
    assert not Path("saved").exists()


@pytest.mark.parametrize("file", sorted(ROOT.glob("configs/studies/*.yaml")), ids=lambda file: file.stem)
def test_the_shipped_studies_name_real_models_and_settings(file):
    plan = StudyFile.read(file)
    for dataset in plan.datasets:
        models = [row.model for row in plan.models]
        assert len(plan_jobs(models, plan.settings | dataset.settings, 0)) == len(models)
