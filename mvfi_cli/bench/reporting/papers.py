"""The results published in the two papers, for comparison with measured ones."""

from collections.abc import Sequence

from mvfi_cli.bench.reporting.results import Row

_FLOW_KEYS = "epe f1 under_1px under_3px under_5px"
_SNU_FILM_KEYS = " ".join(f"{level}_psnr {level}_ssim" for level in ("easy", "medium", "hard", "extreme"))
_ABLATION_KEYS = "middlebury_psnr middlebury_ssim middlebury_ie vimeo90k_psnr vimeo90k_ssim extreme_psnr extreme_ssim"
_ADACOF_KEYS = "vimeo90k_psnr extreme_psnr extreme_ssim"

# Tables 2 to 6 of the flow paper, keyed by network, test set, number of pre-training pairs and use of augmentation.
_FLOW_RESULTS = {
    ("flownet", "sintel", 0, False): (10.18, 48.27, 23.27, 51.73, 63.36),
    ("flownet", "sintel", 0, True): (10.43, 43.97, 30.72, 56.04, 67.26),
    ("flownet", "sintel", 500, False): (7.88, 31.70, 46.42, 68.29, 75.81),
    ("flownet", "sintel", 500, True): (7.74, 34.48, 37.49, 65.50, 75.03),
    ("flownet", "sintel", 2000, False): (6.79, 26.18, 54.39, 73.79, 79.88),
    ("flownet", "sintel", 2000, True): (6.47, 28.72, 47.69, 71.24, 79.03),
    ("flownet", "kitti", 0, False): (8.40, 19.51, 52.22, 80.49, 83.48),
    ("flownet", "kitti", 0, True): (7.71, 16.80, 80.09, 83.20, 84.21),
    ("flownet", "kitti", 500, False): (14.66, 70.00, 17.51, 30.35, 39.43),
    ("flownet", "kitti", 500, True): (13.76, 65.80, 21.30, 34.20, 42.32),
    ("flownet", "kitti", 2000, False): (15.68, 70.20, 18.05, 29.80, 38.63),
    ("flownet", "kitti", 2000, True): (14.77, 67.82, 19.40, 32.17, 41.90),
    ("raft", "sintel", 0, False): (45.02, 79.83, 3.45, 20.16, 33.59),
    ("raft", "sintel", 0, True): (18.37, 78.09, 3.24, 23.91, 40.29),
    ("raft", "sintel", 500, False): (28.67, 70.66, 8.48, 29.33, 37.57),
    ("raft", "sintel", 500, True): (8.70, 40.38, 15.73, 59.57, 75.26),
    ("raft", "sintel", 2000, False): (38.78, 67.49, 14.39, 32.51, 42.54),
    ("raft", "sintel", 2000, True): (6.51, 19.15, 44.73, 80.59, 87.05),
    ("raft", "kitti", 0, False): (70.93, 91.66, 1.23, 8.34, 15.72),
    ("raft", "kitti", 0, True): (18.94, 82.57, 2.73, 17.43, 31.66),
    ("raft", "kitti", 500, False): (37.93, 84.54, 2.90, 15.46, 23.57),
    ("raft", "kitti", 500, True): (14.06, 66.25, 8.71, 33.74, 46.23),
    ("raft", "kitti", 2000, False): (88.58, 80.45, 12.64, 19.55, 23.10),
    ("raft", "kitti", 2000, True): (17.87, 64.44, 15.97, 35.53, 45.02),
    ("transposed", "sintel", 0, False): (9.28, 44.56, 27.16, 55.44, 68.19),
    ("transposed", "sintel", 500, False): (7.88, 32.03, 46.52, 67.96, 75.48),
    ("transposed", "sintel", 2000, False): (6.80, 26.57, 54.25, 73.38, 79.65),
}

# Tables 3 to 6 of the interpolation paper, keyed by run name. The paper's text lacks the other values of Table 6.
_ABLATION_RESULTS = {
    "plain": (_ABLATION_KEYS, (36.57, 0.981, 2.06, 34.81, 0.976, 24.31, 0.851)),
    "no-pyramid": (_ABLATION_KEYS, (36.84, 0.983, 2.02, 34.83, 0.976, 24.39, 0.852)),
    "whole": (_ABLATION_KEYS, (37.51, 0.984, 1.93, 35.71, 0.980, 24.46, 0.860)),
    "vectors-1": (_ABLATION_KEYS, (36.78, 0.983, 2.01, 35.34, 0.979, 24.37, 0.857)),
    "vectors-11": (_ABLATION_KEYS, (37.48, 0.984, 1.94, 35.83, 0.981, 24.62, 0.862)),
    "kernel-1": (_ABLATION_KEYS, (36.82, 0.983, 2.07, 35.45, 0.979, 24.53, 0.860)),
    "kernel-5": (_ABLATION_KEYS, (37.08, 0.984, 1.98, 35.68, 0.980, 24.59, 0.861)),
    "adacof": (_ADACOF_KEYS, (34.35, 24.31, 0.852)),
    "adacof-ours": (_ADACOF_KEYS, (35.19, 24.55, 0.860)),
}


def _build_row(model_name: str, keys: str, values: Sequence[float]) -> Row:
    """Return a row that maps the space-separated `keys` to `values`."""
    return {"model": f"{model_name} (paper)", **dict(zip(keys.split(), values, strict=True)), "source": "paper"}


def build_flow_row(label: str, network_name: str, dataset_name: str, pair_count: int, is_augmented: bool) -> Row:
    """Return the flow paper's result on `dataset_name` after pre-training on `pair_count` pairs."""
    return _build_row(label, _FLOW_KEYS, _FLOW_RESULTS[network_name, dataset_name, pair_count, is_augmented])


def build_ablation_row(label: str, run_name: str) -> Row:
    """Return the interpolation paper's result for the ablation run `run_name`."""
    return _build_row(label, *_ABLATION_RESULTS[run_name])


ROWS_BY_SUITE: dict[str, list[Row]] = {
    "vimeo90k": [
        _build_row("MVFI-Net S", "psnr ssim gmacs", (35.71, 0.980, 350)),
        _build_row("MVFI-Net L", "psnr ssim gmacs", (35.83, 0.981, 490)),
    ],
    "ucf101": [_build_row("MVFI-Net S", "psnr ssim gmacs", (35.30, 0.968, 350))],
    "middlebury": [
        _build_row("MVFI-Net S", "psnr ssim ie seconds gmacs", (37.51, 0.984, 1.93, 0.087, 350)),
        _build_row("MVFI-Net L", "psnr ssim ie gmacs", (37.48, 0.984, 1.94, 490)),
    ],
    "snu-film": [
        _build_row("MVFI-Net S", "extreme_psnr extreme_ssim", (24.46, 0.860)),
        _build_row("MVFI-Net L", _SNU_FILM_KEYS, (40.17, 0.991, 35.57, 0.979, 29.86, 0.932, 24.62, 0.862)),
    ],
    "sintel": [
        build_flow_row("FlowNet-S", "flownet", "sintel", 2000, is_augmented=True),
        build_flow_row("RAFT-S", "raft", "sintel", 2000, is_augmented=True),
    ],
    "kitti": [
        build_flow_row("FlowNet-S", "flownet", "kitti", 2000, is_augmented=True),
        build_flow_row("RAFT-S", "raft", "kitti", 2000, is_augmented=True),
    ],
}
