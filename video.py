"""Make a video of the frames that drive.py saved.

python video.py run1    (writes run1.mp4)
python video.py run1 --steering --speed --attention model.h5
"""

import logging
import re
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from understudy import cli, frames
from understudy.cli import UserError
from understudy.reporting import film
from understudy.serving import recorder

log = logging.getLogger(__name__)


def list_frames(folder: Path) -> list[Path]:
    """In natural order, so that frame 10 follows frame 9. Of a recording, the centre camera's."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give the one that drive.py saved its frames in.")
    folder = folder / "IMG" if (folder / "IMG").is_dir() else folder
    images = [path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg", ".png")]
    images = [path for path in images if path.name.startswith("center_")] or images
    whole = [path for path in images if not frames.file_fault(path)]
    if not whole:
        raise UserError(
            f"{folder} holds no 320x160 frames. Save some: {cli.command_for('drive')} model.h5 {cli.quoted(folder)}"
        )
    if len(whole) < len(images):
        log.warning("Left out %d images that are damaged or not 320x160.", len(images) - len(whole))
    return sorted(whole, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.stem))


def read_controls(folder: Path) -> pd.DataFrame:
    path = folder / recorder.LOG_NAME
    try:
        table = pd.read_csv(path, index_col="image", on_bad_lines="skip")[["steering", "speed"]].astype(float).dropna()
    except (FileNotFoundError, KeyError, ValueError) as error:
        raise UserError(f"--steering and --speed need {path} as drive.py writes it. Leave them out.") from error
    return table[~table.index.duplicated()]


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = cli.parser(__doc__)
    add = parser.add_argument
    add("folder", type=Path, metavar="IMAGE_FOLDER")
    add("--fps", type=cli.bounded(float, 1, 240), default=60, metavar="N", help="frames per second")
    add("--steering", action="store_true", help="show the steering")
    add("--speed", action="store_true", help="show the speed")
    add("--attention", type=Path, metavar="MODEL", help="show where this model looks")
    add("--out", type=cli.ending(".mp4", ".gif"), help="(default: the folder's name with .mp4)")
    args = parser.parse_args(argv)

    paths = list_frames(args.folder)
    folder = args.folder.resolve() if args.folder.name in ("", "..") else args.folder
    out = args.out or folder.with_name(f"{folder.name}.mp4")
    if out.suffix == ".gif" and len(paths) > film.MAX_GIF_FRAMES:
        raise UserError(f"{folder} has over {film.MAX_GIF_FRAMES:,} frames, the limit for a GIF. Write an .mp4.")
    controls = read_controls(folder) if args.steering or args.speed else None
    if args.attention:
        from understudy.model_files import model_file
        from understudy.reporting import attention

        paint = attention.painter(model_file.load(args.attention).model)

    with film.writer(out, args.fps, 1 if controls is None else film.ZOOM) as add_frame:
        for path in tqdm(paths, unit=" frames", leave=False, disable=None):
            frame = paint(frames.read(path)) if args.attention else frames.read(path)
            if controls is not None:
                frame = film.enlarged(frame)
                if args.steering and path.name in controls.index:
                    film.draw_steering(frame, controls["steering"][path.name])
                if args.speed and path.name in controls.index:
                    film.draw_speed(frame, controls["speed"][path.name])
            add_frame(frame)
    print(f"Wrote {out}: {len(paths):,} frames, {len(paths) / args.fps:.1f} s")


if __name__ == "__main__":
    main()
