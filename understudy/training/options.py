"""The options that `model.py` and `augment.py` share: a recipe, and overrides for any part of it."""

import argparse
import dataclasses
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from understudy import cli, own_code
from understudy.cli import option
from understudy.model_files import stored
from understudy.model_files.about import About
from understudy.recipes import DEFAULT, NETWORK_SIZES, PRETRAINED, RECIPES, UNTRAINED, Input, Recipe, Views
from understudy.recordings import ranges

PREVIEW_KM = 1  # of a recording, which is plenty for one sheet
FROM_FILE = "(from the file)"  # the network of a resumed model that has no recipe
OVERRIDDEN = Recipe, Input, Views


@dataclass(frozen=True)
class Run:
    """The options that are no part of a recipe."""

    recordings: list[Path] = dataclasses.field(default_factory=list)
    leave_out: list[str] | None = option(None, ranges.HELP, action="append", metavar="RANGE")
    recipe: str | None = option(None, f"see below (default: {DEFAULT.name}, or a resumed model's)", choices=RECIPES)
    name: str | None = option(None, "a label for this run and its folder")
    seed: int = option(0, "the same seed gives the same model on a CPU", type=cli.SEED, metavar="N")
    from_scratch: bool = option(False, "use no pretrained weights, for the network or its labels", action="store_true")
    resume: Path | None = option(None, "go on training this model, whatever its network", type=Path, metavar="MODEL")
    patience: int | None = option(
        None, "stop after N epochs without a better validation loss", type=cli.COUNT, metavar="N"
    )
    keep_epochs: bool = option(False, "also save a model for each epoch", action="store_true")
    precision: str | None = option(
        None,
        "(default: mixed_float16 for the large networks on a GPU, else float32)",
        choices=["float32", "mixed_float16", "mixed_bfloat16"],
    )


def spelt_out(recipe: Recipe) -> dict[str, str]:
    """A recipe as the options that give it."""
    parts = [recipe, dataclasses.replace(recipe.input, size=recipe.input.shape), *filter(None, [recipe.views])]
    return {
        name: field.metadata["show"](value)
        for part in parts
        for name, field in cli.options_of(part).items()
        if (value := getattr(part, field.name)) is not None and not (recipe.views and field.name == "side_correction")
    }


def _listing(recipe: Recipe) -> str:
    text = " ".join(f"{name}={value}" for name, value in spelt_out(recipe).items())
    return f"  {recipe.name}\n" + textwrap.indent(textwrap.fill(text, 96, break_on_hyphens=False), "    ")


def parser(description: str | None, augmentations: list[str]) -> argparse.ArgumentParser:
    untrained = dataclasses.replace(UNTRAINED, name="default, with another network or input")
    recipes = "\n".join(map(_listing, [DEFAULT, untrained, *list(RECIPES.values())[1:]]))
    result = cli.parser(
        description, f"augmentations:\n  {', '.join(augmentations)}\n\neach recipe's defaults:\n{recipes}"
    )
    result.add_argument("recordings", nargs="*", type=Path, metavar="RECORDING", help="(default: data)")
    cli.add_options(result.add_argument, Run)
    overrides = result.add_argument_group("overrides of the recipe")
    for kind in OVERRIDDEN:
        cli.add_options(overrides.add_argument, kind, defaults=False)
    return result


def recorded_recipe(record: dict[str, Any]) -> Recipe:
    """The recipe in a model file or run folder of any format."""

    def fields_of(kind: type, values: dict[str, Any]) -> dict[str, Any]:
        return {
            field.name: stored.plain(values[field.name]) for field in dataclasses.fields(kind) if field.name in values
        }

    views = record["views"]
    if views and "painted" in views:  # format 1's made-up roads
        views = views | {"made_up": views["painted"]}
    parts: dict[str, Any] = {
        "input": Input(**fields_of(Input, record["input"])),
        "views": views and Views(**fields_of(Views, views)),
    }
    return Recipe(**fields_of(Recipe, record) | parts)


def _without_reader(recipe: Recipe) -> Recipe:
    """With no reader to tell the lane from the road, mirrored and made-up roads would pull the car out of it."""
    if not recipe.reads_road:
        return recipe
    unmirrored = tuple(name for name in recipe.augmentations if name != "flip")
    return dataclasses.replace(recipe, views=Views(read_road=False, made_up=0), augmentations=unmirrored)


def _resumed(run: Run, about: About | None, given: dict[str, Any], parser: argparse.ArgumentParser) -> Recipe:
    """The file decides the network and its input. Options may repeat them, but cannot change them."""
    earlier = recorded_recipe(about.recipe) if about and about.recipe else None
    recipe = RECIPES[run.recipe] if run.recipe and run.recipe != getattr(earlier, "name", None) else earlier or DEFAULT
    if recipe is DEFAULT and earlier:
        recipe = dataclasses.replace(recipe, augmentations=UNTRAINED.augmentations)
    network, spec = (earlier.network, earlier.input) if earlier else (FROM_FILE, Input())
    for name, value in {"network": network, "crop": spec.crop, "size": spec.shape, "color": spec.color}.items():
        if given.pop(name, value) != value:
            parser.error(f"--resume takes the network and its input from {run.resume}, so leave out --{name}")
    used_reader = earlier and earlier.reads_road and about and about.format > 1
    if run.from_scratch and (used_reader or not earlier):
        parser.error(f"--from-scratch cannot undo the pretrained weights that {run.resume} may have used")
    recipe = _without_reader(recipe) if run.from_scratch else recipe
    if network == PRETRAINED and not recipe.views:
        parser.error(f"{run.resume} gives the road, which only the default recipe has labels for")
    # A model file is data. Only the command line may name code to run.
    built_in = tuple(name for name in recipe.augmentations if not own_code.is_named(name))
    if built_in != recipe.augmentations and "augmentations" not in given:
        print(f"{run.resume} was trained with augmentations of your own. To use them again, give --augmentations.")
    dropout = earlier.dropout if earlier else 0
    return dataclasses.replace(recipe, network=network, input=spec, augmentations=built_in, dropout=dropout)


def _fresh(run: Run, given: dict[str, Any], parser: argparse.ArgumentParser) -> Recipe:
    recipe, network = RECIPES[run.recipe or DEFAULT.name], given.get("network")
    if network and network not in NETWORK_SIZES and not own_code.is_named(network):
        parser.error(f"--network {network} is not among {', '.join(NETWORK_SIZES)}, nor FILE.py:FUNCTION")
    other_input = any(
        getattr(DEFAULT.input, name) != given[name] for name in ("crop", "size", "color") if name in given
    )
    pretrained_fits = recipe is DEFAULT and not (run.from_scratch or other_input or "side_correction" in given)
    if network == PRETRAINED and not pretrained_fits:
        parser.error(f"--network {PRETRAINED} is pretrained, and needs the default recipe with its own input")
    if recipe is DEFAULT and not (pretrained_fits and network in (None, PRETRAINED)):
        recipe = UNTRAINED
    recipe = _without_reader(recipe) if run.from_scratch else recipe
    if network in NETWORK_SIZES and network != recipe.network:
        recipe = recipe.with_input(size=NETWORK_SIZES[network])
    return recipe


def settle(parser: argparse.ArgumentParser, args: argparse.Namespace) -> tuple[Run, Recipe]:
    """The recipe with the user's overrides. One that would have no effect is refused."""
    run = Run(**cli.given(args, Run))
    given = {field.name: getattr(args, field.name) for kind in OVERRIDDEN for field in cli.options_of(kind).values()}
    given = {name: value for name, value in given.items() if value is not None}
    if run.resume:
        with stored.explained(run.resume):
            recipe = _resumed(run, stored.inspect(run.resume).about, given, parser)
    else:
        recipe = _fresh(run, given, parser)

    def overridden(part: Any) -> Any:
        return dataclasses.replace(
            part, **{f.name: given[f.name] for f in cli.options_of(part).values() if f.name in given}
        )

    views = overridden(recipe.views) if recipe.views and "side_correction" not in given else None
    recipe = dataclasses.replace(overridden(recipe), input=overridden(recipe.input), views=views)
    if any(row % 2 for row in recipe.input.crop):
        recipe = recipe.with_input(halve=False)
    for refused, reason in [
        (given.get("made_up") and not recipe.views, "--made-up needs the default recipe, without --side-correction"),
        (recipe.network == PRETRAINED and not recipe.views, "--side-correction has no labels for the road network"),
        (run.patience and not recipe.validation, "--patience needs validation rows: add --validation 0.2"),
        (given.get("straight_below") and recipe.straight_kept == 1, "--straight-below needs a --straight-kept under 1"),
        (given.get("side_correction") and recipe.cameras == 1, "--side-correction needs --cameras 3"),
    ]:
        if refused:
            parser.error(reason)
    return run, recipe
