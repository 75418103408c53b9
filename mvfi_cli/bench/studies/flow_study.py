"""`mvfi bench flow-study`: Tables 2 to 6, the loss curves and Figures 10 to 13 of the flow paper."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple, cast

from torch.utils.data import Dataset, Subset

from mvfi_cli.bench.evaluation.evaluators import FIRST_FRAME_LABEL, GROUND_TRUTH_LABEL, PREDICTION_LABEL, evaluate_flow
from mvfi_cli.bench.evaluation.test_sets import TEST_SETS
from mvfi_cli.bench.reporting import papers
from mvfi_cli.bench.reporting.results import BenchmarkResult, Figure, Plot, Row, Table
from mvfi_cli.bench.studies.study import REPEAT_SEED, Study, compute_mean_scores
from mvfi_cli.datasets.flow.flying_chairs import list_chairs_pairs
from mvfi_cli.datasets.flow.flying_things import list_things_pairs
from mvfi_cli.datasets.flow.kitti import list_kitti_pairs
from mvfi_cli.datasets.flow.sintel import list_sintel_pairs
from mvfi_models.errors import MvfiError
from mvfi_models.flow.estimator import FlowNetwork
from mvfi_models.training.flow.augmentation import FlowSample
from mvfi_models.training.flow.sampling import CropConfig, generate_synthetic_samples
from mvfi_models.training.task import TrainingData
from mvfi_models.weights import load

FlowSamples = Sequence[FlowSample]

PRETRAINING_PAIR_COUNTS = 0, 500, 2000
FINE_TUNING_PAIR_COUNT = 520
REDUCED_SCALE_DIVISOR = 5  # divides the pair counts unless the study is at full scale
SAMPLES_PER_FIGURE = 3
NETWORK_LABELS = {"flownet": "FlowNet-S", "raft": "RAFT-S", "transposed": "FlowNet-S, transposed head"}
DATASET_READERS = {
    "chairs": list_chairs_pairs,
    "sintel": list_sintel_pairs,
    "kitti": list_kitti_pairs,
    "things": list_things_pairs,
}
NO_AUGMENTATION = dict.fromkeys(("crop", "flip", "stretch", "jitter", "erase"), False)


class SyntheticDataset(NamedTuple):
    """The parameters of a substitute for a missing data set."""

    motion_scale: float
    pair_count: int


# The substitutes differ in motion magnitude as the real data sets do. All motion is small, because a short FlowNet
# run learns nothing from displacements of more than a few pixels.
SYNTHETIC_DATASETS = {
    "chairs": SyntheticDataset(0.06, PRETRAINING_PAIR_COUNTS[-1] // REDUCED_SCALE_DIVISOR),
    "sintel": SyntheticDataset(0.09, 2 * FINE_TUNING_PAIR_COUNT // REDUCED_SCALE_DIVISOR),
    "kitti": SyntheticDataset(0.18, 40),
}
SYNTHETIC_BATCH_SIZE = 8


class RunConfig(NamedTuple):
    """One run. `pretraining_pair_count` is the paper's number of pairs, before any reduction."""

    network_name: str
    pretraining_pair_count: int
    is_augmented: bool
    seed: int = 0

    @property
    def name(self) -> str:
        """The run's directory name."""
        name = f"{self.network_name}-{self.pretraining_pair_count}"
        if self.is_augmented:
            name += "-augmented"
        return f"{name}-repeat" if self.seed else name

    def format_label(self, pair_count_divisor: int = 1) -> str:
        """Return the run's label in tables and plots."""
        pair_count = self.pretraining_pair_count // pair_count_divisor
        augmentation = "augmented" if self.is_augmented else "plain"
        label = f"{NETWORK_LABELS[self.network_name]}, {pair_count} pairs, {augmentation}"
        return f"{label}, another seed" if self.seed else label


def _list_runs(network_name: str, augmentation_flags: Sequence[bool] = (False, True)) -> list[RunConfig]:
    return [
        RunConfig(network_name, pair_count, is_augmented)
        for pair_count, is_augmented in product(PRETRAINING_PAIR_COUNTS, augmentation_flags)
    ]


_BEST_FLOWNET_RUN = RunConfig("flownet", PRETRAINING_PAIR_COUNTS[-1], is_augmented=True)
# Each table's title, and its test set and runs.
PAPER_TABLES = {
    "Table 2: FlowNet-S on Sintel": ("sintel", _list_runs("flownet")),
    "Table 3: FlowNet-S on KITTI": ("kitti", _list_runs("flownet")),
    "Table 4: RAFT-S on Sintel": ("sintel", _list_runs("raft")),
    "Table 5: RAFT-S on KITTI": ("kitti", _list_runs("raft")),
    "Table 6: FlowNet-S's heads on Sintel": (
        "sintel",
        _list_runs("transposed", [False]) + _list_runs("flownet", [False]),
    ),
}
TABLES = PAPER_TABLES | {
    "Noise, on Sintel": ("sintel", [_BEST_FLOWNET_RUN, _BEST_FLOWNET_RUN._replace(seed=REPEAT_SEED)]),
}
FIGURES = {
    "Figure 10": [_BEST_FLOWNET_RUN],
    "Figure 11": _list_runs("flownet")[:2],
    "Figure 12": _list_runs("raft")[-2:],
    "Figure 13": _list_runs("raft")[:2],
}


def _open_datasets(roots: Sequence[Path], is_full_scale: bool) -> tuple[dict[str, FlowSamples], list[str]]:
    """Return the data sets by name, with synthetic substitutes for missing ones, and a description of each."""
    datasets: dict[str, FlowSamples] = {}
    for root in roots:
        candidates = {name: list_pairs(root) for name, list_pairs in DATASET_READERS.items()}
        if not any(candidates.values()):
            raise MvfiError(
                f"--data must be FlyingChairs, Sintel, KITTI or FlyingThings3D, but {root} contains none of them"
            )
        datasets |= {name: pairs for name, pairs in candidates.items() if pairs}
    descriptions = [f"{name.capitalize()}: {len(pairs)} real pairs." for name, pairs in datasets.items()]
    for seed, (name, (motion_scale, pair_count)) in enumerate(SYNTHETIC_DATASETS.items()):
        if name in datasets:
            continue
        if is_full_scale:
            advice = f"; download it from {TEST_SETS[name].download_location}" if name in TEST_SETS else ""
            raise MvfiError(f"--full requires FlyingChairs, Sintel and KITTI as --data, but {name} is missing{advice}")
        crop = CropConfig(height=96, width=160, batch_size=SYNTHETIC_BATCH_SIZE, motion_scale=motion_scale)
        datasets[name] = generate_synthetic_samples(seed, [crop] * (pair_count // SYNTHETIC_BATCH_SIZE))
        descriptions.append(f"{name.capitalize()}: replaced by {len(datasets[name])} synthetic pairs.")
    return datasets, descriptions


def _select_samples(samples: FlowSamples, indices: range) -> FlowSamples:
    """Return a view of `samples` that reads no files until it is indexed."""
    return cast(FlowSamples, Subset(cast(Dataset, samples), indices))


def _get_pair_count_divisor(study: Study) -> int:
    return 1 if study.is_full_scale else REDUCED_SCALE_DIVISOR


def _train_stages(
    study: Study, run: RunConfig, pretraining_pairs: FlowSamples, fine_tuning_pairs: FlowSamples
) -> FlowNetwork:
    """Pre-train unless `run.pretraining_pair_count` is 0, then fine-tune. Each stage has its own subdirectory."""

    def train_stage(stage: str, pairs: FlowSamples, pair_count: int, start_path: Path | None = None) -> Path:
        sampling = {
            "max_pair_count": pair_count // _get_pair_count_divisor(study),
            "augmentation": {} if run.is_augmented else NO_AUGMENTATION,
        }
        overrides: dict[str, object] = {"seed": run.seed, "task": {"samples": sampling}}
        if start_path:
            overrides["start"] = str(start_path)
        if run.network_name == "transposed":
            overrides["architecture"] = {"head": "transposed"}
        recipe_prefix = "paper" if study.is_full_scale else "study"
        network_type = "raft" if run.network_name == "raft" else "flownet"
        data = TrainingData(samples=pairs, validation_set=[pairs[0]])
        return study.train_run(f"{run.name}/{stage}", f"{recipe_prefix}-{network_type}-{stage}", data, **overrides)

    pretrained_path = None
    if run.pretraining_pair_count:
        pretrained_path = train_stage("chairs", pretraining_pairs, run.pretraining_pair_count)
    return load(train_stage("sintel", fine_tuning_pairs, FINE_TUNING_PAIR_COUNT, pretrained_path), study.device, "flow")


def _build_tables(
    networks: dict[RunConfig, FlowNetwork], datasets: dict[str, FlowSamples], pair_count_divisor: int
) -> Iterator[Table]:
    scores: dict[tuple[RunConfig, str], dict[str, float]] = {}  # several tables contain the same row
    for title, (dataset_name, runs) in TABLES.items():
        rows: list[Row] = []
        for run in runs:
            if (run, dataset_name) not in scores:
                scores[run, dataset_name] = compute_mean_scores(networks[run], datasets[dataset_name], "flow")
            rows.append({"model": run.format_label(pair_count_divisor), **scores[run, dataset_name]})
        if title in PAPER_TABLES:
            rows += [
                papers.build_flow_row(
                    run.format_label(), run.network_name, dataset_name, run.pretraining_pair_count, run.is_augmented
                )
                for run in runs
            ]
        yield Table(title, rows)
    baseline_rows: list[Row] = [
        {"model": name, **compute_mean_scores(None, datasets[name], "flow")} for name in ("sintel", "kitti")
    ]
    yield Table("Predicting no motion", baseline_rows)


def _build_loss_plots(study: Study) -> Iterator[Plot]:
    for network_name in "flownet", "raft":
        for stage, stage_label in ("chairs", "pre-training"), ("sintel", "fine-tuning"):
            loss_curves = {
                run.format_label(_get_pair_count_divisor(study)): study.read_loss_curve(f"{run.name}/{stage}")
                for run in _list_runs(network_name)
                if run.pretraining_pair_count or stage == "sintel"
            }
            yield Plot(f"{NETWORK_LABELS[network_name]}: {stage_label} loss", "Steps", loss_curves)


def _build_figures(
    networks: dict[RunConfig, FlowNetwork], samples: FlowSamples, pair_count_divisor: int
) -> Iterator[Figure]:
    sample_indices = range(0, len(samples), math.ceil(len(samples) / SAMPLES_PER_FIGURE))
    for (title, runs), index in product(FIGURES.items(), sample_indices):
        images = {}
        for run in runs:
            run_images = evaluate_flow(networks[run], samples[index]).render_images()
            images[FIRST_FRAME_LABEL] = run_images[FIRST_FRAME_LABEL]
            images[GROUND_TRUTH_LABEL] = run_images[GROUND_TRUTH_LABEL]
            images[run.format_label(pair_count_divisor)] = run_images[PREDICTION_LABEL]
        yield Figure(f"{title}, sample {index}", images)


def run_flow_study(study: Study, data_paths: Sequence[Path]) -> BenchmarkResult:
    """Train and score every run on the data sets under `data_paths`.

    Synthetic pairs replace a missing data set, except at full scale, where that raises `MvfiError`.
    """
    datasets, dataset_descriptions = _open_datasets(data_paths, study.is_full_scale)
    sintel_pairs = datasets["sintel"]
    if len(sintel_pairs) < 2:
        raise MvfiError(f"Sintel must have at least 2 pairs, for fine-tuning and for scoring, got {len(sintel_pairs)}")
    # The pairs are ordered by scene, so at most one scene occurs in both halves.
    split_index = len(sintel_pairs) // 2
    fine_tuning_pairs = _select_samples(sintel_pairs, range(split_index))
    datasets["sintel"] = _select_samples(sintel_pairs, range(split_index, len(sintel_pairs)))

    unique_runs = dict.fromkeys(run for _, runs in TABLES.values() for run in runs)
    networks = {run: _train_stages(study, run, datasets["chairs"], fine_tuning_pairs) for run in unique_runs}

    divisor = _get_pair_count_divisor(study)
    reduced_scale_description = f"With a narrow FlowNet-S, small crops and 1/{REDUCED_SCALE_DIVISOR} of the pairs"
    return BenchmarkResult(
        "flow-study",
        list(_build_tables(networks, datasets, divisor)),
        notes=[study.describe_scale(reduced_scale_description), *dataset_descriptions],
        plots=list(_build_loss_plots(study)),
        figures=list(_build_figures(networks, datasets.get("things", datasets["sintel"]), divisor)),
    )
