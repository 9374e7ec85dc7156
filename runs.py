"""List the training runs under models/ with what differs between them, and overlay their loss curves.

python runs.py
python runs.py wide narrow    (only the runs with these words in their folder's name)
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from understudy import cli, files
from understudy.cli import UserError
from understudy.training import options, run_folder
from understudy.training.run_folder import Record

if TYPE_CHECKING:
    from understudy.reporting.plots import Figure

PLOTTED = 10  # the latest; more curves could not be told apart

log = logging.getLogger(__name__)


def load(folder: str | Path = run_folder.MODELS_FOLDER, words: Sequence[str] = ()) -> list[Record]:
    """Oldest first."""
    records = []
    for path in sorted(Path(folder).glob(f"*/{run_folder.SETTINGS_NAME}")):
        if not words or any(word in path.parent.name for word in words):
            try:
                _settings(record := Record.read(path.parent))
                records.append(record)
            except (OSError, ValueError, KeyError, TypeError, AttributeError, UserError) as error:
                log.warning("Left out %s, whose records cannot be read (%.100s).", path.parent, error)
    if not records:
        matching = f" with {' or '.join(words)} in its name" if words else ""
        raise UserError(f"{folder} holds no run{matching}. Train one with `{cli.command_for('model')}`.")
    return records


def _settings(record: Record) -> dict[str, str]:
    about = record.about
    recipe = options.recorded_recipe(about.recipe or {})
    given = {name.removeprefix("--"): value for name, value in options.spelt_out(recipe).items()}
    data = ",".join(source.name for source in about.data)
    return {
        "recipe": recipe.name,
        **given,
        "seed": str(about.seed),
        "data": data,
        "leave-out": ",".join(about.leave_out) or "none",
        "start": about.start or "random weights",
    }


def _scores(record: Record) -> dict[str, str]:
    results = record.results
    held_out, lap = results.held_out or {}, results.lap or {}

    def count(score: dict, key: str, unjudged_km: float = 0) -> str:
        return "-" if score.get(key) is None else f"{score[key]} in {score['km'] - unjudged_km:.2f} km"

    return {
        "verdict": results.verdict or "-",
        "departures": count(lap, "departures", lap.get("left_out_km") or 0),
        "held-out interventions": count(held_out, "interventions"),
        "validation error": "-" if results.validation_rmse is None else f"{results.validation_rmse:.3f}",
        "seconds": f"{results.training_s or 0:.0f}",
    }


def table(records: Sequence[Record]) -> pd.DataFrame:
    """A row for each run: the settings in which the runs differ, then their scores."""
    names = [record.folder.name for record in records]
    settings = pd.DataFrame(map(_settings, records), names).fillna("-")
    return settings.loc[:, settings.nunique() > 1].join(pd.DataFrame(map(_scores, records), names))


def plot(records: Sequence[Record]) -> "Figure":
    from understudy.reporting import plots

    return plots.runs({record.folder.name: record.history for record in records[-PLOTTED:]})


def describe(records: Sequence[Record]) -> str:
    """The scores as a table. The settings go under it, a run at a time, since they can be too many for a line."""
    everything, scores = table(records), list(_scores(records[0]))
    differing = everything.drop(columns=scores)
    lines = [everything[scores].to_string()]
    if len(differing.columns):
        lines.append("\nWhat differs:")
        for name, row in differing.iterrows():
            lines.append(f"{name}  " + "  ".join(f"{key}={value}" for key, value in row.items() if value != "-"))
    return "\n".join(lines)


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = cli.parser(__doc__)
    add = parser.add_argument
    add("words", nargs="*", metavar="WORD", help="of the runs' folder names (default: every run)")
    add("--folder", type=Path, default=run_folder.MODELS_FOLDER, help="that holds the runs")
    add("--out", type=cli.ending(".png"), default=Path("runs.png"), help="the plot to write")
    args = parser.parse_args(argv)
    records = load(args.folder, args.words)
    print(describe(records))

    from understudy.reporting import plots

    plots.save(plot(records), files.Output(args.out, [args.folder]))
    print(f"\nWrote {args.out}" + (f", with the last {PLOTTED} runs." if len(records) > PLOTTED else ""))


if __name__ == "__main__":
    main()
