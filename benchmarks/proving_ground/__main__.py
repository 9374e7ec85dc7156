"""True laps on TORCS's tracks. It needs Debian's torcs-data, libegl1, libgl1 and libgl1-mesa-dri.

python -m benchmarks.proving_ground table models/lake.h5 other.h5
python -m benchmarks.proving_ground drive --port 4567 --track aalborg,dirt-2    (while drive.py runs)
python -m benchmarks.proving_ground record laps --track aalborg --lane 2.5
"""

import argparse
import dataclasses
import json
from pathlib import Path

from benchmarks.proving_ground import laps, table
from benchmarks.proving_ground.track import DEVELOPMENT_TRACKS, Track
from understudy import cli


def _tracks(text: str) -> list[str]:
    if not set(names := text.split(",")) <= set(DEVELOPMENT_TRACKS):
        raise argparse.ArgumentTypeError(f"must be among {','.join(DEVELOPMENT_TRACKS)}")
    return names


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = cli.parser(__doc__)
    jobs = parser.add_subparsers(dest="job", required=True)
    tabling = jobs.add_parser("table", help="departures and drift of some models, beside a car that never steers")
    tabling.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    driving = jobs.add_parser("drive", help="let a running drive.py drive")
    driving.add_argument("--port", type=cli.PORT, default=4567)
    recording = jobs.add_parser("record", help="record laps, with the true offsets in truth.txt")
    recording.add_argument("folder", type=Path)
    recording.add_argument("--seed", type=cli.SEED, default=0)
    recording.add_argument("--keyboard", action="store_true")
    recording.add_argument("--lane", type=float, default=0.0, metavar="M", help="keep this far right of the centre")
    recording.add_argument("--wander", type=float, default=1.0, metavar="M", help="how far to wander and cut bends")
    for job in (tabling, driving, recording):
        job.add_argument("--track", type=_tracks, default=DEVELOPMENT_TRACKS, metavar="NAME[,NAME...]")
        job.add_argument("--km", type=cli.bounded(float, 0.01), default=table.KM)
    for job in (tabling, driving):
        job.add_argument("--frames", type=Path, metavar="FOLDER", help="save the views before each departure there")
    for job in (driving, recording):
        job.add_argument("--reverse", action="store_true")
    args = parser.parse_args(argv)

    if args.job == "table":
        return print(table.compare(args.models, args.track, args.km, args.frames))
    for name in args.track:
        if args.job == "record":
            person = laps.Person(args.seed, args.keyboard, args.lane, args.wander)
            result = laps.record(Track(name, args.reverse), args.folder, args.km, person)
        else:
            result = laps.drive(Track(name, args.reverse), args.port, args.km, args.frames)
        print(json.dumps(dataclasses.asdict(result)), flush=True)


if __name__ == "__main__":
    main()
