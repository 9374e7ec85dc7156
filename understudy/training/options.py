"""The command line of `model.py`: a recipe, and overrides for any part of it."""

import argparse
import dataclasses
import textwrap
from pathlib import Path
from typing import Any

from understudy import cli, effects, geometry
from understudy.recipes import COLORS, DEFAULT, NETWORK_SIZES, RECIPES, Input, Recipe, Views

MAX_BATCH_SIZE = 4096
ROAD_ROWS = geometry.BONNET_ROW // 2 * 2


def _bin_edges(text: str) -> tuple[float, ...]:
    return () if text == "none" else tuple(sorted(set(map(cli.bounded(float, 1e-6, 1), text.split(",")))))


def _effect_names(text: str) -> tuple[str, ...]:
    names = () if text == "none" else tuple(text.split(","))
    if unknown := set(names) - set(effects.EFFECTS):
        raise argparse.ArgumentTypeError(f"{unknown.pop()} is not among {', '.join(effects.EFFECTS)}")
    return names


def _defaults(recipe: Recipe) -> str:
    """A recipe as the options that spell it out."""
    height, width = recipe.input.shape
    options = {
        "network": recipe.network,
        "crop": "{}:{}".format(*recipe.input.crop),
        "size": f"{width}x{height}",
        "color": recipe.input.color,
        "cameras": recipe.cameras,
        "side-correction": "(geometry)" if recipe.views else recipe.side_correction,
        "painted": recipe.views.painted if recipe.views else 0,
        "bins": ",".join(map(str, recipe.bins)) or "none",
        "augmentations": ",".join(recipe.augmentations) or "none",
        "samples": recipe.samples or "(epochs x data)",
    }
    for name in (
        "straight_below",
        "straight_kept",
        "dropout",
        "batch_size",
        "learning_rate",
        "epochs",
        "validation",
        "test",
    ):
        options[name.replace("_", "-")] = getattr(recipe, name)
    text = " ".join(f"--{name}={value}" for name, value in options.items())
    return f"  {recipe.name}\n" + textwrap.indent(textwrap.fill(text, 96, break_on_hyphens=False), "    ")


def _with_input(recipe: Recipe, **changes: Any) -> Recipe:
    return dataclasses.replace(recipe, input=dataclasses.replace(recipe.input, **changes))


def parse(description: str | None, argv: cli.Arguments) -> tuple[argparse.Namespace, Recipe]:
    parser = cli.parser(description, "each recipe's defaults:\n" + "\n".join(map(_defaults, RECIPES.values())))
    count, share = cli.bounded(int, 1, 10**9), cli.bounded(float, 0, 1)
    add = parser.add_argument
    add(
        "recordings", nargs="*", type=Path, metavar="RECORDING", help="(default: data, or practice laps if it has none)"
    )
    add("--recipe", choices=RECIPES, default=DEFAULT.name, help="see below")
    add("--out", type=cli.ending(".h5"), default=Path("model.h5"), help="an earlier model there is kept under models/")
    add("--seed", type=cli.SEED, default=0, metavar="N", help="the same seed gives the same model on a CPU")
    add("--patience", type=count, metavar="N", help="stop after N epochs without a better validation loss")
    add("--keep-epochs", action="store_true", help="also save a model for each epoch")
    add("--resume", type=Path, metavar="MODEL", help="start from the weights of a model of the same recipe")
    precisions = ["float32", "mixed_float16", "mixed_bfloat16"]
    add(
        "--precision", choices=precisions, help="(default: mixed_float16 for the large networks on a GPU, else float32)"
    )

    add = parser.add_argument_group("overrides of the recipe").add_argument
    add("--samples", type=count, metavar="N", help="to train on, over all epochs")
    add("--epochs", type=cli.bounded(int, 1, 1000), metavar="N", help="the samples are divided among them")
    add("--network", choices=NETWORK_SIZES, help="brings its usual --size")
    add("--crop", type=cli.row_range, metavar="TOP:BOTTOM", help="the rows kept")
    add("--size", type=cli.image_size, metavar="WIDTHxHEIGHT", help="of the network's input")
    add("--color", choices=COLORS)
    add("--cameras", type=int, choices=[1, 3], help="1 is the centre camera alone")
    add("--side-correction", type=share, metavar="ANGLE", help="use recorded angles and this, not the geometry")
    add("--painted", type=cli.bounded(float, 0, 0.9), metavar="SHARE", help="of samples that show a made-up road")
    add("--bins", type=_bin_edges, metavar="EDGES", help="of steering bins to draw equally, such as 0.1,0.3, or none")
    add("--straight-below", type=share, metavar="ANGLE", help="steering up to this counts as straight")
    add("--straight-kept", type=share, metavar="SHARE", help="of the straight rows")
    add("--augmentations", type=_effect_names, metavar="NAMES", help=f"from {','.join(effects.EFFECTS)}, or none")
    add("--dropout", type=cli.bounded(float, 0, 0.95), metavar="SHARE")
    add("--batch-size", type=cli.bounded(int, 1, MAX_BATCH_SIZE), metavar="N")
    add("--learning-rate", type=cli.bounded(float, 1e-9), metavar="RATE")
    add("--validation", type=cli.bounded(float, 0, 0.5), metavar="SHARE", help="held out to choose and score the model")
    add("--test", type=cli.bounded(float, 0, 0.4), metavar="SHARE", help="held out for the final score alone")
    args = parser.parse_args(argv)

    recipe = RECIPES[args.recipe]
    if args.network not in (None, recipe.network):
        recipe = _with_input(recipe, size=NETWORK_SIZES[args.network])
    recipe = _with_input(dataclasses.replace(recipe, **cli.given(args, Recipe)), **cli.given(args, Input))
    if recipe.views:
        recipe = dataclasses.replace(recipe, views=dataclasses.replace(recipe.views, **cli.given(args, Views)))
    if args.side_correction is not None:
        recipe = dataclasses.replace(recipe, views=None)
    if args.painted and not recipe.views:
        parser.error("--painted needs the default recipe, without --side-correction")
    if args.patience and not recipe.validation:
        parser.error("--patience needs validation rows: add --validation 0.2")
    if recipe.views and recipe.input.crop[1] > ROAD_ROWS:
        if recipe.input.crop[0] >= ROAD_ROWS:
            parser.error("--crop keeps only the bonnet")
        print(f"The crop ends at row {ROAD_ROWS}: this recipe's views cannot show the bonnet below it.")
        recipe = _with_input(recipe, crop=(recipe.input.crop[0], ROAD_ROWS))
    if recipe.input.halve and any(row % 2 for row in recipe.input.crop):
        recipe = _with_input(recipe, halve=False)
    return args, recipe
