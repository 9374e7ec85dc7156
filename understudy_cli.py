"""The installed `understudy` command: each verb runs one of the scripts beside this file."""

import importlib
import sys

from understudy import cli

VERBS = {  # verb: (script, what it does)
    "train": ("model", "train a network on recorded laps"),
    "drive": ("drive", "let a model drive the simulator"),
    "score": ("score", "score models in closed loop"),
    "runs": ("runs", "compare training runs"),
    "inspect": ("data_utils", "describe and plot a recording"),
    "preview": ("augment", "draw a recipe's training samples"),
    "simulator": ("simulator", "record or drive in the practice simulator"),
    "video": ("video", "make a video of a run"),
    "convert": ("convert", "open an older model, or export one"),
}


def main() -> None:
    listing = "\n".join(f"  {verb:10} {job}" for verb, (_, job) in VERBS.items())
    parser = cli.parser(
        "Behavioural cloning for the Udacity simulator.", f"verbs, each with its own --help:\n{listing}"
    )
    parser.add_argument("verb", choices=VERBS, metavar="VERB")
    verb = parser.parse_args(sys.argv[1:2] or ["--help"]).verb
    sys.argv[:2] = [f"understudy {verb}"]
    importlib.import_module(VERBS[verb][0]).main()
