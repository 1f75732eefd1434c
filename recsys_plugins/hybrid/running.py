"""Run a hybrid once on test, and save it like any other run."""

from collections.abc import Mapping
from time import perf_counter
from typing import Any

from recsys_plugins.data.stage import STAGES
from recsys_plugins.evaluation.metrics import mean_metrics, per_user
from recsys_plugins.evaluation.revenue import user_weights
from recsys_plugins.evaluation.statistics import Difference, paired_difference
from recsys_plugins.hybrid.stages import mix_saved
from recsys_plugins.hybrid.tuning import cross_fitted_metrics, require_mixable, strongest_first
from recsys_plugins.pipeline.mixers.shares import Shares
from recsys_plugins.settings import validate
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.hybrid_settings import HybridSettings
from recsys_plugins.store.records import HYBRID, RunOutput, RunRecord, library_versions
from recsys_plugins.workflows.running import Results


def run_hybrid(experiment: Experiment, choice: HybridSettings, name: str = HYBRID) -> Results:
    """Mix the members' saved lists, evaluate the result on validation and test, and save it as a run.

    Args:
        experiment: The experiment that holds the members' runs.
        choice: The mixer and its members, such as the `choice` of a tuning, or the result of `HybridSettings.load`.
        name: The model name under which the hybrid's run is saved.

    Returns:
        The members' runs, followed by the hybrid's.
    """
    started = perf_counter()
    split, members = experiment.split, choice.current_members(experiment)
    lists = {stage: mix_saved(choice.mixer, members, stage) for stage in STAGES}
    valid, test = (mean_metrics(lists[stage], split.stage(stage), split.protocol.topk) for stage in STAGES)
    record = RunRecord(
        model=name,
        kind="hybrid",
        settings=choice.model_dump(mode="json"),
        valid=valid,
        test=test,
        cross_fitted=cross_fitted_metrics(experiment, choice),
        seconds=perf_counter() - started,
        saw_validation_items=any(run.record.saw_validation_items for run in members),
        notes=[f"{choice.mixer.describe()}. Its time is for mixing alone."],
        versions=library_versions(),
    )
    return Results(experiment, [*members, experiment.save(RunOutput(record, lists["valid"], lists["test"]))])


def gain_on_test(results: Results) -> tuple[Run, Difference]:
    """Compare a hybrid on the test set with the member that is best on validation.

    Args:
        results: What `run_hybrid` returned.

    Returns:
        That member's run, and the hybrid's lead metric minus the member's, with a confidence interval and a p-value.
    """
    *members, hybrid = results.runs
    protocol, stage = results.experiment.split.protocol, results.experiment.split.stage("test")
    best = strongest_first(members)[0]
    mixed, alone = (
        per_user(run.lists("test"), stage, [protocol.lead_k])[protocol.lead_metric] for run in (hybrid, best)
    )
    return best, paired_difference(mixed, alone, stage.clusters, user_weights(stage, protocol.lead_metric))


def run_fixed_shares(experiment: Experiment, shares: Mapping[str, Any]) -> Results:
    """Run a hybrid whose shares were chosen by hand.

    It is saved under a name such as "MixedHybrid(4:6)", so that it cannot be mistaken for the tuned hybrid.

    Args:
        experiment: The experiment that holds the members' runs.
        shares: Maps each member's name to its number of slots in a round, such as `{"ItemKNN": 4, "BPR": 6}`.

    Returns:
        The members' runs, followed by the hybrid's.
    """
    members = [experiment.run(model) for model in shares]
    require_mixable(members)
    by_name = {run.model: share for run, share in zip(members, shares.values(), strict=True)}
    mixer = validate(Shares, {"shares": by_name}, "hybrid")
    name = f"{HYBRID}({':'.join(map(str, mixer.shares.values()))})"
    # If the same numbers were already run for other models, spell out the models so that both runs stay listed.
    if (earlier := experiment.current().get(name)) and list(earlier.record.settings["runs"]) != mixer.members:
        name = f"{HYBRID}({','.join(f'{model}={share}' for model, share in mixer.shares.items())})"
    return run_hybrid(experiment, HybridSettings.of(mixer, members), name)
