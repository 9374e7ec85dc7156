"""Training recipes, as data. `docs/training.md` explains each."""

from dataclasses import dataclass

CENTRED = (1 / 127.5, -1.0)  # pixel values from -1 to 1
UNIT = (1 / 255, 0.0)  # from 0 to 1
NETWORK_SIZES = {"compact": (32, 96), "pilotnet": (66, 200), "colour-space": (64, 64), "comma": (64, 128)}
COLORS = ("rgb", "bgr", "yuv", "yuv-swapped")


@dataclass(frozen=True)
class Input:
    """What a model does to a raw frame before its network sees it, in this order."""

    crop: tuple[int, int] = (0, 160)  # the rows kept
    halve: bool = False  # average 2x2 pixels, as decoding a JPEG at half size does
    blur: int = 0  # side of a Gaussian kernel
    size: tuple[int, int] | None = None  # height, width
    color: str = "rgb"
    scale: tuple[float, float] = (1.0, 0.0)  # gain, offset
    standardise: bool = False  # to zero mean and unit variance, frame by frame

    @property
    def shape(self) -> tuple[int, int]:
        return self.size or (self.crop[1] - self.crop[0], 320)


@dataclass(frozen=True)
class Views:
    """The spread (one standard deviation) of the virtual poses that training draws."""

    offset_m: float = 0.9
    heading_rad: float = 0.08
    pitch_rad: float = 0.035
    bend_per_m: float = 0.015
    painted: float = 0.25  # the share of samples that show a made-up road
    lookahead_m: tuple[float, float] = (10, 6)  # on straights, in hairpins


@dataclass(frozen=True)
class Recipe:
    name: str
    network: str
    input: Input
    views: Views | None = None  # views and labels from the geometry; without, the recorded angle is the label
    cameras: int = 3  # or 1, the centre alone
    side_correction: float = 0.25  # added for the left camera, where there are no views
    bins: tuple[float, ...] = ()  # edges, mirrored about 0, of steering bins that are drawn equally often
    straight_below: float = 0.0  # steering this small or smaller counts as straight
    straight_kept: float = 1.0
    augmentations: tuple[str, ...] = ()
    dropout: float = 0.0
    optimizer: str = "adam"
    learning_rate: float = 1e-3
    batch_size: int = 32
    epochs: int = 5
    samples: int | None = None  # over all epochs; without, each epoch is as long as the balanced data
    validation: float = 0.2
    test: float = 0.0


_PILOTNET = Recipe(
    "pilotnet", "pilotnet", Input((55, 135), size=(66, 200), color="yuv", scale=UNIT),
    straight_kept=0.2, learning_rate=4e-4, batch_size=64, epochs=7,
)  # fmt: skip

DEFAULT = Recipe(
    "default", "compact", Input((58, 130), halve=True, size=(32, 96), standardise=True), Views(),
    augmentations=("flip", "recolour", "patches", "noise"),
    optimizer="muon", learning_rate=6e-3, batch_size=128, epochs=10, samples=100_000, validation=0.1,
)  # fmt: skip

RECIPES = {
    recipe.name: recipe
    for recipe in [
        DEFAULT,
        Recipe(
            "balanced-bins", "colour-space", Input((60, 140), size=(64, 64), scale=CENTRED),
            bins=(0.1, 0.3), augmentations=("gamma", "flip", "shift"),
            learning_rate=1e-4, batch_size=400, epochs=50, samples=50 * 4_000, validation=0,
        ),
        _PILOTNET,
        Recipe(
            "pilotnet-dropout", "pilotnet", Input((40, 135), size=(66, 200), color="yuv", scale=CENTRED),
            straight_below=0.1, straight_kept=0.25, augmentations=("brightness", "flip"),
            dropout=0.4, epochs=2, samples=2 * 28_000,
        ),
        Recipe(
            "comma", "comma", Input((80, 140), size=(64, 128), scale=CENTRED),
            straight_kept=0, augmentations=("brightness", "shadow", "flip", "shift", "rotate"),
            dropout=0.5, batch_size=256, epochs=8, samples=8 * 20_480, test=0.1,
        ),
        Recipe(
            "pilotnet-full", "pilotnet", Input((50, 140), scale=CENTRED),
            cameras=1, augmentations=("flip",), epochs=10,
        ),
    ]
}  # fmt: skip
