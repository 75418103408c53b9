"""Writers of miniature test sets in their official directory layouts."""

import numpy as np

from mvfi_cli.flow.files import encode_flo, encode_kitti
from tests.support.flow_pairs import make_rgb_image, make_translated_pair, write_image


def write_triplet(*paths, seed=0):
    """Write 64x48 frames that pan by 3 pixels per frame."""
    panorama = make_rgb_image(48, 80, seed)
    for index, path in enumerate(paths):
        write_image(path, np.ascontiguousarray(panorama[:, 3 * index : 3 * index + 64]))


def write_flow_pair(first_path, second_path, flow_path):
    """Write two 64x64 images and their constant flow of (3, 4) pixels."""
    sample = make_translated_pair(3, 4, 64, 64)
    write_image(first_path, sample.first)
    write_image(second_path, sample.second)
    encode_flow = encode_kitti if flow_path.suffix == ".png" else encode_flo
    flow_path.parent.mkdir(parents=True, exist_ok=True)
    flow_path.write_bytes(encode_flow(sample.flow))


def write_vimeo90k(root):
    for seed, name in enumerate(("00001/0389", "00002/0001")):
        write_triplet(*(root / "sequences" / name / f"im{number}.png" for number in (1, 2, 3)), seed=seed)
    (root / "tri_testlist.txt").write_text("00001/0389\n00002/0001\n")


def write_ucf101(root):
    for name in ("1", "11"):
        directory = root / "ucf101_interp_ours" / name
        write_triplet(directory / "frame_00.png", directory / "frame_01_gt.png", directory / "frame_02.png")


def write_middlebury(root):
    for name in ("Urban2", "Venus"):
        directory = root / "other-data" / name
        target_path = root / "other-gt-interp" / name / "frame10i11.png"
        write_triplet(directory / "frame10.png", target_path, directory / "frame11.png")


def write_snu_film(root):
    for seed, level in enumerate(("easy", "medium", "hard", "extreme")):
        names = [f"test/GOPRO_test/{level}/{number}.png" for number in range(3)]
        write_triplet(*(root / name for name in names), seed=seed)
        (root / f"test-{level}.txt").write_text(" ".join(f"data/SNU-FILM/{name}" for name in names) + "\n")


def write_sintel(root):
    for render_pass in ("clean", "final"):
        for scene in ("alley_1", "cave_2"):
            directory = root / "training" / render_pass / scene
            flow_path = root / "training/flow" / scene / "frame_0001.flo"
            write_flow_pair(directory / "frame_0001.png", directory / "frame_0002.png", flow_path)


def write_kitti(root):
    directory = root / "training/image_2"
    write_flow_pair(directory / "000000_10.png", directory / "000000_11.png", root / "training/flow_occ/000000_10.png")


def write_middlebury_flow(root):
    directory = root / "other-data/Venus"
    write_flow_pair(directory / "frame10.png", directory / "frame11.png", root / "other-gt-flow/Venus/flow10.flo")
