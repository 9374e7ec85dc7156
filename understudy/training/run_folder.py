"""What a training run stores under `models/`."""

import dataclasses
import filecmp
import json
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from understudy import files
from understudy.model_files.about import About

MODELS_FOLDER = Path("models")
MODEL_NAME, SETTINGS_NAME, HISTORY_NAME = "model.h5", "settings.json", "history.csv"
MAX_NAME_LENGTH = 40


@dataclass(frozen=True)
class Results:
    weights: int
    training_s: float
    validation_rmse: float | None
    held_out: dict[str, Any] | None  # a score, as `score.py --json` gives it
    lap: dict[str, Any] | None = None  # the score that the verdict rests on
    verdict: str | None = None


@dataclass(frozen=True, eq=False)
class Record:
    folder: Path
    about: About
    results: Results
    history: pd.DataFrame  # epoch, loss and val_loss

    def write(self) -> None:
        settings = dataclasses.asdict(self.about) | dataclasses.asdict(self.results)
        del settings["pictures"]  # long, and in the model file
        with files.atomic(self.folder / SETTINGS_NAME) as draft:
            draft.write_text(json.dumps(settings, indent=2), encoding="utf-8")
        with files.atomic(self.folder / HISTORY_NAME) as draft:
            self.history.to_csv(draft, index=False)

    @classmethod
    def read(cls, folder: Path) -> Record:
        """A run folder of any format."""
        text = (folder / SETTINGS_NAME).read_bytes()
        settings = json.loads(text)
        results = Results(**{field.name: settings.get(field.name) for field in dataclasses.fields(Results)})
        return cls(folder, About.from_json(text), results, pd.read_csv(folder / HISTORY_NAME))


def create(label: str) -> Path:
    safe_label = re.sub(r"[^\w-]+", "-", label)[:MAX_NAME_LENGTH]
    return files.new_folder(MODELS_FOLDER / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{safe_label}")


def publish(folder: Path, out: Path) -> Path | None:
    """Copy the run's model to `out`. Returns where the model that was there before now is."""
    earlier = None
    if out.exists():
        stored = (path for path in MODELS_FOLDER.glob("*/*.h5") if not path.samefile(out) and path.parent != folder)
        earlier = next((path for path in stored if filecmp.cmp(path, out, shallow=False)), None)
        earlier = earlier or files.write_new(folder / "replaced.h5", out.read_bytes())
    with files.atomic(out) as draft:
        shutil.copyfile(folder / MODEL_NAME, draft)
    return earlier
