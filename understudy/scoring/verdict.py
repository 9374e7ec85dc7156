"""Will the car finish a lap, and if not, what next?"""

from dataclasses import dataclass

from understudy.scoring.scores import Score

READY, NOT_READY, TOO_LITTLE = "Ready", "Not ready", "Too little road to tell"
ALL_OVER_PER_KM = 3  # departures that are no one place's fault
NAMED_PLACES = 3


@dataclass(frozen=True)
class Verdict:
    word: str
    reason: str

    def __str__(self) -> str:
        return f"{self.word}: {self.reason}"


def counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count > 1)}"


def judge(score: Score, enough_km: float) -> Verdict:
    """`enough_km` is nearly a lap."""
    if score.departures is None:
        cause = "the road cannot be found in these frames" if score.km else "there is no continuous stretch to drive"
        return Verdict(TOO_LITTLE, f"{cause}.")
    result = f"{counted(score.departures, 'departure')} from the road in {score.judged_km:.2f} km"
    if (score.left_out_km or 0) >= 0.01:
        result += f" ({score.left_out_km:.2f} km more could not be judged)"
    if score.departures:
        return Verdict(NOT_READY, f"{result}.")
    if score.judged_km < enough_km:
        return Verdict(TOO_LITTLE, f"{result}, which is less than a lap.")
    return Verdict(READY, f"{result}.")


def next_step(verdict: Verdict, score: Score, drive_command: str, longer_command: str) -> str:
    if verdict.word == READY:
        return f"Let it drive: {drive_command}"
    if verdict.word == TOO_LITTLE:
        return f"Record a whole lap, and keep its log and image names as they are. Or try it anyway: {drive_command}"
    places = score.departure_places
    if len(places) > max(NAMED_PLACES, ALL_OVER_PER_KM * score.judged_km):
        return f"It leaves the road all along the way, so train longer: {longer_command}"
    named = ", ".join(map(str, places[:NAMED_PLACES])) + (" and the others" if len(places) > NAMED_PLACES else "")
    return f"Record the road around {named} of {places[0].log} again, slowly and in both directions. Then train again."
