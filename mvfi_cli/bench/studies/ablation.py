"""`mvfi bench ablation`: Tables 3 to 6 of the interpolation paper, and the effect of the flow initializer."""

from collections.abc import Sequence
from pathlib import Path

from mvfi_cli.bench.evaluation.evaluators import EVALUATORS, SampleArrays
from mvfi_cli.bench.evaluation.test_sets import TEST_SETS, count_samples
from mvfi_cli.bench.reporting import papers
from mvfi_cli.bench.reporting.results import BenchmarkResult, Plot, Row, Table
from mvfi_cli.bench.studies.study import REPEAT_SEED, Study, compute_mean_scores
from mvfi_cli.datasets.loading import load_training_data
from mvfi_models.errors import MvfiError
from mvfi_models.network import Network
from mvfi_models.training.interpolation.task import generate_validation_set
from mvfi_models.training.recipe import read_recipe
from mvfi_models.weights import load

TestSamples = dict[str, Sequence[SampleArrays]]
"""The triplets of each test set, keyed by the prefix of its columns."""

_NO_PYRAMID: dict[str, object] = {"context_widths": [], "grid_widths": []}
# AdaCoF samples 5x5 points that start on a regular grid, and weights them with a softmax.
_ADACOF: dict[str, object] = {"vectors": 25, "kernel": 1, "dilation": 1, "unnormalized_kernels": False}
# Keyed by run name, which is also the run's directory name: renaming one discards its stored results.
ARCHITECTURE_OVERRIDES: dict[str, dict[str, object]] = {
    "whole": {},
    "plain": _NO_PYRAMID | {"maem": False},
    "no-pyramid": _NO_PYRAMID,
    "vectors-1": {"vectors": 1},
    "vectors-11": {"vectors": 11},
    "kernel-1": {"kernel": 1},
    "kernel-5": {"kernel": 5},
    "adacof": _ADACOF | _NO_PYRAMID | {"maem": False},
    "adacof-ours": _ADACOF,
    "seeded": {"flow_initializer": True},
    "repeat": {},
}
# Each table's title, and its row labels by run name.
PAPER_TABLES = {
    "Table 3: MAEM and the pyramid": {"plain": "neither", "no-pyramid": "MAEM", "whole": "MAEM and pyramid"},
    "Table 4: the number of vectors": {"vectors-1": "L = 1", "whole": "L = 5", "vectors-11": "L = 11"},
    "Table 5: the kernel's size": {"kernel-1": "N = 1", "kernel-5": "N = 5", "whole": "N = 11"},
    "Table 6: AdaCoF's warp": {"adacof": "AdaCoF", "adacof-ours": "AdaCoF with MAEM and pyramid"},
}
ADDITIONAL_TABLES = {
    "The motion seed": {"baseline": EVALUATORS["interpolation"].baseline_name, "whole": "without", "seeded": "with"},
    "Noise": {"whole": "the whole network", "repeat": "the same from another random seed"},
}


def _detect_test_set(root: Path) -> str:
    for name, test_set in TEST_SETS.items():
        if test_set.purpose == "interpolation" and test_set.find_subsets(root):
            return name
    raise MvfiError(f"--test must be Vimeo90K, UCF101, Middlebury or SNU-FILM, but {root} contains none of them")


def _open_test_sets(roots: Sequence[Path]) -> tuple[TestSamples, list[str]]:
    """Return the samples under `roots`, or else synthetic ones, and a label for each test set."""
    test_samples: TestSamples = {}
    labels = []
    for root in roots:
        name = _detect_test_set(root)
        subsets = TEST_SETS[name].open_subsets(root)
        labels.append(TEST_SETS[name].format_label(count_samples(subsets)))
        for subset_name, triplets in subsets.items():
            if subset_name in ("", "extreme"):  # the paper's ablation uses only the hardest level of SNU-FILM
                test_samples[subset_name or name] = triplets
    if not test_samples:
        triplets_without_neighbors = [list(frames[1:4]) for frames in generate_validation_set()]
        return {"scenes": triplets_without_neighbors}, ["synthetic validation scenes (no --test)"]
    return test_samples, labels


def _score_network(network: Network | None, test_samples: TestSamples) -> Row:
    return {
        f"{prefix}_{metric}": value
        for prefix, triplets in test_samples.items()
        for metric, value in compute_mean_scores(network, triplets, "interpolation").items()
    }


def _build_table(title: str, labels_by_run: dict[str, str], scores_by_run: dict[str, Row]) -> Table:
    rows: list[Row] = [{"model": label, **scores_by_run[name]} for name, label in labels_by_run.items()]
    if title in PAPER_TABLES:
        rows += [papers.build_ablation_row(label, name) for name, label in labels_by_run.items()]
    hidden_columns = tuple(key for row in rows for key in row if key.endswith("_ie") and key != "middlebury_ie")
    return Table(title, rows, hidden_columns)


def run_ablation(study: Study, data_paths: Sequence[Path], test_paths: Sequence[Path]) -> BenchmarkResult:
    """Train each variant on `data_paths` and score it on `test_paths`. Both default to synthetic scenes."""
    recipe_name = "paper-s" if study.is_full_scale else "ablation"
    test_samples, test_labels = _open_test_sets(test_paths)
    data = load_training_data(data_paths, (), read_recipe(recipe_name).clip_runs, for_flow=False)

    scores_by_run = {"baseline": _score_network(None, test_samples)}
    for run_name, architecture in ARCHITECTURE_OVERRIDES.items():
        seed = REPEAT_SEED if run_name == "repeat" else 0
        weights_path = study.train_run(run_name, recipe_name, data, architecture=architecture, seed=seed)
        scores_by_run[run_name] = _score_network(load(weights_path, study.device), test_samples)

    loss_curves = {name: study.read_loss_curve(name) for name in ARCHITECTURE_OVERRIDES if name != "seeded"}
    data_description = ", ".join(map(str, data_paths)) or "synthetic scenes (no --data)"
    return BenchmarkResult(
        "ablation",
        [_build_table(title, labels, scores_by_run) for title, labels in (PAPER_TABLES | ADDITIONAL_TABLES).items()],
        notes=[
            study.describe_scale("With narrow networks and a short schedule"),
            f"Trained on {data_description}.",
            f"Scored on {'; '.join(test_labels)}.",
        ],
        plots=[Plot("Training loss", "Steps", loss_curves)],
    )
