"""The rows that one run trains on and is tested on, with the road read in them."""

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from understudy.cli import UserError
from understudy.model_files import stored
from understudy.model_files.about import About
from understudy.recipes import PRETRAINED, Recipe
from understudy.recordings.laps import Laps, shown_in
from understudy.road import findings, reader
from understudy.road.reader import Reading

MIN_ROWS = 20
SAMPLES_PER_KM, LEAST_KM = 5_000, 4  # more road than the samples can cover would only cost time to read
HELD_OUT_KM = 1  # of each held-out part, to check on
LAP_KM, LAPS_KM = 2, 4  # for the verdict: from the start of each log, and in all


@dataclass(frozen=True, eq=False)
class Lesson:
    recipe: Recipe
    recording: Laps
    train: Laps
    validation: Laps
    held_out: Laps  # for the final score: the test rows if there are any, else the validation rows
    course: Laps  # for the verdict: a lap, and the held-out rows
    earlier: About | None  # of a resumed model
    _reading: Future[Reading]

    @classmethod
    def of(cls, recording: Laps, split: Iterable[Laps], recipe: Recipe, resume: Path | None) -> Lesson:
        """The road is read in the background, while Keras starts."""
        _check(recording)
        train, *held_out = split
        if recipe.reads_road and recipe.samples:
            train = train.moving().spread(max(LEAST_KM, recipe.samples / SAMPLES_PER_KM))
        train, earlier = train.checked(), stored.inspect(resume).about if resume else None
        held_out = [_unseen(part.moving().spread(HELD_OUT_KM).checked(), train, earlier) for part in held_out]
        course = recording.first(LAP_KM).spread(LAPS_KM).joined(*held_out).moving().checked()
        reading = reader.read_in_background(course.joined(train) if recipe.reads_road else course)
        return cls(recipe, recording, train, held_out[0], held_out[-1], course, earlier, reading)

    @property
    def reading(self) -> Reading:
        return self._reading.result()

    @property
    def lane(self) -> float:
        return self.reading.lane if self.recipe.reads_road else 0.0

    def findings(self) -> list[str]:
        read = self.recording.part(self.recording.rows.index.isin(self.reading.rows.index))
        lines = findings.describe(read, self.reading)
        if self.recipe.reads_road and LEAST_KM / 2 < self.train.covered_km < self.recording.covered_km / 2:
            lines.append(
                f"Training on {self.train.covered_km:.1f} km from all along it. More --samples would use more."
            )
        return lines

    def describe_start(self, origin: str) -> str:
        """Whether pretrained weights have any part in the run."""
        if self.recipe.reads_road:
            labels = "" if self.recipe.network == PRETRAINED else ", with labels that the pretrained road network reads"
            return f"{origin}{labels}"
        return f"{origin}, with no pretrained network" if origin == "random weights" else origin


def _unseen(laps: Laps, train: Laps, earlier: About | None) -> Laps:
    """What a model trains on, or has trained on before, can never be held out."""
    seen = shown_in(laps.rows, train.rows)
    if earlier:  # format 1 knows a log only as a whole
        seen |= earlier.trained_on(laps.whole.assign(picture=laps.rows["picture"]))[seen.index]
    return laps.part(~seen)


def _check(recording: Laps) -> None:
    rows, names = recording.moving().rows, ", ".join(map(str, recording.logs))
    if len(rows) < MIN_ROWS:
        raise UserError(
            f"{names}: the car moves in only {len(rows)} rows. Record at least a few seconds, and better a lap."
        )
    if not rows["steering"].any():
        raise UserError(f"{names}: the steering is always zero, so there is nothing to learn. Record laps with bends.")
