"""Training recipes, as data. `docs/training.md` explains each. Most of their fields are options too."""

from dataclasses import dataclass, replace

from understudy import cli
from understudy.cli import UserError, option

CENTRED = (1 / 127.5, -1.0)  # pixel values from -1 to 1
UNIT = (1 / 255, 0.0)  # from 0 to 1
COLORS = ("rgb", "bgr", "yuv", "yuv-swapped", "yuv-centred", "grey")
OPTIMIZERS = ("adam", "muon")
PRETRAINED = "road"  # the one network that comes with weights
NETWORK_SIZES = {
    "pilotnet": (66, 200),
    PRETRAINED: (48, 96),
    "compact": (32, 96),
    "colour-space": (64, 64),
    "comma": (64, 128),
}
MAX_BATCH_SIZE = 4096


def _names(text: str) -> tuple[str, ...]:
    return () if text == "none" else tuple(name.strip() for name in text.split(","))


def _bin_edges(text: str) -> tuple[float, ...]:
    return tuple(sorted(set(map(cli.bounded(float, 1e-6, 1), _names(text)))))


def _listed(values: tuple) -> str:
    return ",".join(map(str, values)) or "none"


@dataclass(frozen=True)
class Input:
    """What a model does to a raw frame before its network sees it, in this order."""

    crop: tuple[int, int] = option(
        (0, 160), "the rows kept", "{0[0]}:{0[1]}".format, type=cli.row_range, metavar="TOP:BOTTOM"
    )
    columns: tuple[int, int] = (0, 320)  # those kept
    halve: bool = False  # average 2x2 pixels, as decoding a JPEG at half size does
    blur: int = 0  # side of a Gaussian kernel
    size: tuple[int, int] | None = option(  # height, width
        None, "of the network's input", "{0[1]}x{0[0]}".format, type=cli.image_size, metavar="WIDTHxHEIGHT"
    )
    color: str = option("rgb", "of the network's input", choices=COLORS)
    scale: tuple[float, float] = (1.0, 0.0)  # gain, offset
    standardise: bool = False  # to zero mean and unit variance, frame by frame

    @property
    def shape(self) -> tuple[int, int]:
        shrink = 2 if self.halve else 1
        return self.size or ((self.crop[1] - self.crop[0]) // shrink, (self.columns[1] - self.columns[0]) // shrink)

    @property
    def channels(self) -> int:
        return 1 if self.color == "grey" else 3


@dataclass(frozen=True)
class Views:
    """Samples as a virtual car would see them. Each spread is one standard deviation of its poses."""

    offset_m: float = 0.9
    heading_rad: float = 0.08
    pitch_rad: float = 0.035
    bend_per_m: float = 0.015
    read_road: bool = True  # labels follow the road and the driver's lane; without, the driver's own line
    made_up: float = option(
        0.25, "of samples that show a made-up road", type=cli.bounded(float, 0, 0.9), metavar="SHARE"
    )


@dataclass(frozen=True)
class Recipe:
    name: str
    input: Input
    views: Views | None = None  # without, the recorded angle is the label
    network: str = option(
        "pilotnet", f"{', '.join(NETWORK_SIZES)} (each brings its usual --size), or FILE.py:FUNCTION", metavar="NAME"
    )
    samples: int | None = option(  # without, each epoch is as long as the balanced data
        None, "to train on, over all epochs", type=cli.COUNT, metavar="N"
    )
    epochs: int = option(5, "the samples are divided among them", type=cli.bounded(int, 1, 1000), metavar="N")
    cameras: int = option(3, "1 is the centre camera alone", type=int, choices=[1, 3])
    side_correction: float = option(
        0.25, "train on recorded angles, with this added for the left camera", type=cli.SHARE, metavar="ANGLE"
    )
    bins: tuple[float, ...] = option(  # mirrored about 0
        (), "of steering bins to draw equally, such as 0.1,0.3, or none", _listed, type=_bin_edges, metavar="EDGES"
    )
    straight_below: float = option(
        0.0, "recorded steering up to this counts as straight", type=cli.SHARE, metavar="ANGLE"
    )
    straight_kept: float = option(1.0, "of the straight rows", type=cli.SHARE, metavar="SHARE")
    augmentations: tuple[str, ...] = option(
        (), "in order, from those below and FILE.py:FUNCTION, or none", _listed, type=_names, metavar="NAMES"
    )
    dropout: float = option(0.0, "after the convolutions", type=cli.bounded(float, 0, 0.95), metavar="SHARE")
    optimizer: str = option("adam", "at a constant rate, or muon with a decaying one", choices=OPTIMIZERS)
    learning_rate: float = option(1e-3, "of the optimiser", type=cli.bounded(float, 1e-9), metavar="RATE")
    batch_size: int = option(32, "samples for each step", type=cli.bounded(int, 1, MAX_BATCH_SIZE), metavar="N")
    validation: float = option(
        0.2, "held out to choose and score the model", type=cli.bounded(float, 0, 0.5), metavar="SHARE"
    )
    test: float = option(0.0, "held out for the final score alone", type=cli.bounded(float, 0, 0.4), metavar="SHARE")

    def __post_init__(self) -> None:
        for name, known in [(self.optimizer, OPTIMIZERS), (self.input.color, COLORS), (self.cameras, (1, 3))]:
            if name not in known:
                raise UserError(f"A recipe cannot have {name!r}. Choose from {', '.join(map(str, known))}.")

    @property
    def reads_road(self) -> bool:
        """Whether its labels come from the pretrained road reader."""
        return bool(self.views and self.views.read_road)

    def with_input(self, **changes: object) -> Recipe:
        return replace(self, input=replace(self.input, **changes))  # type: ignore[arg-type]


ROAD_INPUT = Input((36, 132), halve=True, size=NETWORK_SIZES[PRETRAINED], standardise=True)  # high, for steep climbs

DEFAULT = Recipe(
    "default", ROAD_INPUT, Views(), PRETRAINED, augmentations=("flip", "tint", "patches", "noise"),
    optimizer="muon", learning_rate=7e-4, batch_size=128, epochs=5, samples=20_000, validation=0.1,
)  # fmt: skip

# The default recipe for a network that starts from random weights.
UNTRAINED = replace(
    DEFAULT, network="compact", input=Input((58, 130), halve=True, size=NETWORK_SIZES["compact"], standardise=True),
    augmentations=("flip", "recolour", "patches", "noise"), learning_rate=6e-3, epochs=10, samples=100_000,
)  # fmt: skip

RECIPES = {
    recipe.name: recipe
    for recipe in [
        DEFAULT,
        Recipe(
            "nvidia", Input((60, 135), size=(66, 200), color="yuv", scale=CENTRED),
            bins=(0.05, 0.2), augmentations=("brightness", "flip", "shift"), batch_size=64, samples=50_000,
        ),
        Recipe(
            "balanced-bins", Input((60, 140), size=(64, 64), scale=CENTRED), network="colour-space",
            bins=(0.1, 0.3), augmentations=("gamma", "flip", "shift"),
            learning_rate=1e-4, batch_size=400, epochs=50, samples=50 * 4_000, validation=0,
        ),
        Recipe(
            "pilotnet", Input((55, 135), size=(66, 200), color="yuv", scale=UNIT),
            straight_kept=0.2, learning_rate=4e-4, batch_size=64, epochs=7,
        ),
        Recipe(
            "pilotnet-dropout", Input((40, 135), size=(66, 200), color="yuv", scale=CENTRED),
            straight_below=0.1, straight_kept=0.25, augmentations=("brightness", "flip"),
            dropout=0.4, epochs=2, samples=2 * 28_000,
        ),
        Recipe(
            "comma", Input((80, 140), size=(64, 128), scale=CENTRED), network="comma",
            straight_kept=0, augmentations=("brightness", "shadow", "flip", "shift", "rotate"),
            dropout=0.5, batch_size=256, epochs=8, samples=8 * 20_480, test=0.1,
        ),
        Recipe("pilotnet-full", Input((50, 140), scale=CENTRED), cameras=1, augmentations=("flip",), epochs=10),
    ]
}  # fmt: skip


def named(recipe: str | Recipe) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    if recipe not in RECIPES:
        raise UserError(f"There is no recipe called {recipe!r}. Choose from {', '.join(RECIPES)}.")
    return RECIPES[recipe]
