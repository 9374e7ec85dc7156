"""Draw scenes through the simulator's camera, with OpenGL and no screen."""

import os

import cv2
import numpy as np

from understudy import geometry
from understudy.recipes import ROAD_INPUT
from understudy.road.worlds import markings, patterns
from understudy.road.worlds.chance import Chance
from understudy.road.worlds.route import Cars
from understudy.road.worlds.scene import Scene

HEIGHT, WIDTH = (2 * side for side in ROAD_INPUT.shape)  # drawn twice as large, against jagged edges
NEAR_M, FAR_M = 0.3, 2000
PITCH_RAD = (geometry.RECORDING_PITCH_RAD + geometry.DRIVING_PITCH_RAD) / 2
# The body moves on its springs. More roll than this would pass for an offset from the road's centre.
PITCH_SPREAD_RAD, ROLL_SPREAD_RAD, HEIGHT_SPREAD_M = 0.022, 0.009, 0.02

VERTEX_SHADER = """#version 330
uniform mat4 view;
in vec3 place, tile, dark, light; in vec2 mark; in float road;
out vec3 at_tile; out vec2 at_mark, at_shadow; flat out vec3 first; flat out vec4 second;
void main() {
    gl_Position = view * vec4(place, 1);
    at_tile = tile; at_mark = mark; at_shadow = place.xy + 0.6 * place.z; first = dark; second = vec4(light, road);
}"""
FRAGMENT_SHADER = """#version 330
uniform sampler2DArray patterns; uniform sampler2D markings;
uniform vec4 shadows, haze; uniform vec3 shade; uniform float blur, daylight;
in vec3 at_tile; in vec2 at_mark, at_shadow; flat in vec3 first; flat in vec4 second;
out vec4 colour;
void main() {
    vec4 pattern = texture(patterns, at_tile, blur);
    if (pattern.a < 0.4) discard;
    vec4 mark = textureLod(markings, at_mark, 0) * float(abs(at_mark.x - 0.5) < 0.5);
    vec3 surface = mix(first, second.rgb, pattern.rgb) * (1 - mark.a) + mark.rgb;
    // shadows holds a pattern's number, its scale, the level that it is cut at, and how sharply.
    float cloud = textureLod(patterns, vec3(at_shadow * shadows.y, shadows.x), 0).r;
    float range_m = 1 / gl_FragCoord.w;
    if (range_m < 150) surface *= daylight * mix(vec3(1), shade, clamp((cloud - shadows.z) * shadows.w, 0, 1));
    colour = vec4(mix(surface, haze.rgb, min(range_m * haze.a, 0.6)), second.a);
}"""


def _projection() -> np.ndarray:
    """From the camera's (right, up, ahead) to OpenGL's box, which holds the network's crop with its top row first."""
    top, bottom = ROAD_INPUT.crop
    rows, middle = (bottom - top) / 2, (top + bottom - geometry.HEIGHT) / 2
    depth = (FAR_M + NEAR_M) / (FAR_M - NEAR_M)
    return np.array(
        [
            [geometry.FOCAL_PX / (geometry.WIDTH / 2), 0, 0, 0],
            [0, -geometry.FOCAL_PX / rows, -middle / rows, 0],
            [0, 0, depth, -NEAR_M * (1 + depth)],
            [0, 0, 1, 0],
        ]
    )


def _turned(a: np.ndarray, b: np.ndarray, angle_rad: float) -> tuple[np.ndarray, np.ndarray]:
    """Turn the axis `a` towards the axis `b`."""
    return a * np.cos(angle_rad) + b * np.sin(angle_rad), b * np.cos(angle_rad) - a * np.sin(angle_rad)


def _view(axle: np.ndarray, axes: np.ndarray, chance: Chance) -> np.ndarray:
    (right, up, ahead), normal = axes, chance.rng.normal
    eye = axle + geometry.CAMERA_AHEAD_M * ahead + normal(geometry.CAMERA_HEIGHT_M, HEIGHT_SPREAD_M) * up
    ahead, right = _turned(ahead, right, geometry.CAMERA_YAW_RAD)
    ahead, up = _turned(ahead, up, -normal(PITCH_RAD, PITCH_SPREAD_RAD))
    right, up = _turned(right, up, normal(geometry.CAMERA_ROLL_RAD, ROLL_SPREAD_RAD))
    to_camera = np.eye(4)
    to_camera[:3, :3] = right, up, ahead
    to_camera[:3, 3] = -to_camera[:3, :3] @ eye
    return _projection() @ to_camera


class Camera:
    def __init__(self, chance: Chance) -> None:
        os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa then draws in this thread, which is quickest
        os.environ.setdefault("EGL_PLATFORM", "surfaceless")
        import moderngl

        self.gl = moderngl.create_context(standalone=True, backend="egl")  # type: ignore[arg-type]
        self.gl.gc_mode = "auto"
        self.gl.enable(moderngl.DEPTH_TEST)
        self.screen = self.gl.simple_framebuffer((WIDTH, HEIGHT))
        self.program = self.gl.program(VERTEX_SHADER, FRAGMENT_SHADER)
        self.program["markings"] = 1
        tiles = patterns.bank(chance)
        self.patterns = self.gl.texture_array((patterns.SIZE, patterns.SIZE, len(tiles)), 4, tiles)
        self.patterns.build_mipmaps()
        self.patterns.filter = moderngl.LINEAR_MIPMAP_NEAREST, moderngl.LINEAR
        self.markings = self.gl.texture((markings.COLUMNS, markings.ROWS), 4)

    def _light(self, chance: Chance) -> None:
        level = chance.between(0.35, 0.75) if chance.says(0.4) else 2  # no pattern reaches 2
        pattern = patterns.pick(chance, patterns.clouds, patterns.clouds, patterns.blotches)
        self.program["shadows"] = pattern, 1 / chance.size(15, 200), level, chance.size(6, 200)
        self.program["shade"] = tuple(chance.between(0.12, 0.7) ** np.array([1, 0.96, chance.between(0.75, 1)]))
        self.program["haze"] = *chance.colour(0.08, 0.3, 0.9), chance.size(1e-4, 4e-3)
        self.program["daylight"] = chance.size(0.2, 1) if chance.says(0.25) else 1  # a dark valley under a bright sky
        self.program["blur"] = chance.between(-2, 0.3)

    def shoot(self, scene: Scene, cars: Cars, chance: Chance) -> np.ndarray:
        """What each car sees, as the network's input (N, height, width, 4). Alpha is 255 on the road."""
        vertices, corners = map(self.gl.buffer, scene.mesh())
        names = "place", "tile", "mark", "dark", "light", "road"
        mesh = self.gl.vertex_array(self.program, [(vertices, "3f 3f 2f 3f 3f 1f", *names)], corners)
        self.markings.write(scene.markings)
        self.patterns.use(0)
        self.markings.use(1)
        self.screen.use()
        pictures = []
        for axle, axes in zip(*cars, strict=True):
            self._light(chance)
            self.program["view"] = tuple(_view(axle, axes, chance).T.ravel())
            self.screen.clear(0.6, 0.7, 0.8, 0)
            mesh.render()
            drawn = np.frombuffer(self.screen.read(components=4), np.uint8).reshape(HEIGHT, WIDTH, 4)
            pictures.append(cv2.resize(drawn, ROAD_INPUT.shape[::-1], interpolation=cv2.INTER_AREA))
        return np.stack(pictures)
