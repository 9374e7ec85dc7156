"""A new model's test drive: a lap of its own recording, with the road that it never trained on shown apart."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from understudy.model_files.driver import Driver
from understudy.recordings import advice
from understudy.recordings.laps import Laps
from understudy.road.reader import Reading
from understudy.scoring import closed_loop, scores, verdict
from understudy.scoring.scores import Score
from understudy.scoring.verdict import Verdict

HELD_OUT, TRAINED, BEFORE = "held-out road", "trained road", "all of it, before this run"


@dataclass(frozen=True)
class Trial:
    verdict: Verdict
    lap: Score  # all of the road
    parts: dict[str, Score]  # by what they are

    @property
    def held_out(self) -> Score | None:
        return self.parts.get(HELD_OUT)

    def details(self) -> list[str]:
        lines = [
            f"  {name.capitalize() + ':':28}{verdict.counted(part.departures, 'departure')} in {part.judged_km:.2f} km"
            for name, part in self.parts.items()
            if part.departures is not None
        ]
        return lines + ["  No road was held out."] * bool(lines and not self.held_out)

    def next_step(self, drive_command: str, longer_command: str) -> str:
        return verdict.next_step(self.verdict, self.lap, drive_command, longer_command)


def run(driver: Driver, course: Laps, held_out: Laps, reading: Reading, before: Driver | None) -> Trial:
    if scores.why_no_closed_loop(course):
        return Trial(verdict.judge(Score(), advice.enough_km(course)), Score(), {})
    with ThreadPoolExecutor(1) as pool:
        beside = None if scores.why_no_closed_loop(held_out) else pool.submit(closed_loop.drive, driver, held_out)
        trace = closed_loop.drive(driver, course, reading=reading)
    unseen, parts = trace.index.isin(held_out.rows.index), {}
    if beside:
        parts[HELD_OUT] = scores.on_road(trace[unseen], scores.beside_driver(beside.result()))
    parts[TRAINED] = scores.on_road(trace[~unseen])
    if before:
        parts[BEFORE] = scores.on_road(closed_loop.drive(before, course, reading=reading))
    parts[f"a car that {scores.BASELINE}"] = scores.on_road(closed_loop.drive(None, course, reading=reading))
    lap = scores.on_road(trace)
    return Trial(verdict.judge(lap, advice.enough_km(course)), lap, parts)
