"""Train each recipe on lake-keys, and score it on the other real recordings."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import data_utils
import score
from benchmarks import harness
from understudy import frames, geometry
from understudy.geometry import CAMERA_OFFSETS_M, RECORDING_PITCH_RAD, View
from understudy.model_files import model_file
from understudy.recipes import DEFAULT, RECIPES
from understudy.scoring import closed_loop
from understudy.scoring.closed_loop import Conditions, Policy

UNSEEN = ["lake-mouse", "mountain", "jungle"]
HARD_CONDITIONS = {
    "5 Hz, 150 ms": Conditions(delay_s=0.15, rate_hz=5),
    "dark, shadows": Conditions(darkness=0.7, shadows=True),
}


def steering_from(policy: Policy, rows: pd.DataFrame, view: View) -> np.ndarray:
    """The steering on centre frames warped to a view."""
    centres = map(frames.read, rows["center"])
    return np.concatenate([policy(geometry.whole_view(frame, 0, view, frame)[None]) for frame in centres])


def real_over_warped(policy: Policy, rows: pd.DataFrame) -> float:
    """The correction on real side frames over that on warps to the same places. Under 1, it reads the warp."""
    real = score.predict(policy, rows["left"]) - score.predict(policy, rows["right"])
    left, right = (
        steering_from(policy, rows, View(offset_m, 0, RECORDING_PITCH_RAD)) for offset_m in CAMERA_OFFSETS_M[1:]
    )
    return real.mean() / (left - right).mean()


def close_look(policy: Policy, rows: pd.DataFrame) -> dict[str, float]:
    result, few = closed_loop.summarise(closed_loop.drive(policy, rows)), rows[::4]
    pitch_change = steering_from(policy, few, View()) - score.predict(policy, few["center"])
    return {
        "change/frame": result["steering_change"],
        "in bends, m": result["bend_offset_m"],
        "real/warped": real_over_warped(policy, few),
        "pitch change": np.abs(pitch_change).mean(),
    } | {name: closed_loop.drive(policy, rows, hard)["intervened"].sum() for name, hard in HARD_CONDITIONS.items()}


def main() -> None:
    parser = harness.field_parser(__doc__)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args, overrides = parser.parse_known_args()
    recordings = args.field / "recordings"
    unseen = {name: data_utils.load([recordings / name]).rows for name in UNSEEN}
    print(
        "never steers", {name: int(closed_loop.drive(None, rows)["intervened"].sum()) for name, rows in unseen.items()}
    )

    for recipe in args.recipes:
        results = []
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as work:
                options = "--recipe", recipe, "--seed", seed, *overrides
                path, settings = harness.train(Path(work, "run"), recordings / "lake-keys", *options)
                policy = model_file.load(path).steer
            result = {key: settings[key] for key in ("weights", "seconds", "validation_rmse")}
            result |= {name: closed_loop.drive(policy, rows)["intervened"].sum() for name, rows in unseen.items()}
            results.append(result | (close_look(policy, unseen["lake-mouse"]) if recipe == DEFAULT.name else {}))
        table = pd.DataFrame(results, args.seeds, dtype=float)
        print(f"\n{recipe}\n{pd.concat([table, table.mean().to_frame('mean').T]).round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
