"""What a training run stores under `models/`."""

import filecmp
import json
import shutil
import time
from pathlib import Path
from typing import Any

import pandas as pd

from understudy import files

MODELS_FOLDER = Path("models")
MODEL_NAME = "model.h5"


def create(recipe_name: str) -> Path:
    return files.new_folder(MODELS_FOLDER / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{recipe_name}")


def write_records(folder: Path, settings: dict[str, Any], history: pd.DataFrame) -> None:
    with files.atomic(folder / "settings.json") as draft:
        draft.write_text(json.dumps(settings, indent=2), encoding="utf-8")
    with files.atomic(folder / "history.csv") as draft:
        history.to_csv(draft, index=False)


def publish(folder: Path, out: Path) -> Path | None:
    """Copy the run's model to `out`. Returns where the model that was there before now is."""
    earlier = None
    if out.exists():
        stored = (path for path in MODELS_FOLDER.glob("*/*.h5") if not path.samefile(out))
        earlier = next((path for path in stored if filecmp.cmp(path, out, shallow=False)), None)
        earlier = earlier or files.write_new(folder / "replaced.h5", out.read_bytes())
    with files.atomic(out) as draft:
        shutil.copyfile(folder / MODEL_NAME, draft)
    return earlier
