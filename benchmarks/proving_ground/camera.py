"""The Udacity simulator's cameras on a TORCS track, drawn with OpenGL and no screen."""

import functools
import io
import os
from pathlib import Path
from typing import Any, NamedTuple

import moderngl
import numpy as np
from PIL import Image

from benchmarks.proving_ground.track import TORCS, Track
from understudy.practice import scenery
from understudy.practice.scenery import COLUMNS, FOCAL_PX, ROWS

BONNET_ROW, BONNET = 137, (112, 120, 132)
NEAR_M, FAR_M = 0.3, 1000.0
CULL_M, CULL_COSINE = 12, 0.97  # what may show is chosen again after this much travel or turn

SCENE_VERTEX = """#version 330
uniform mat4 view; in vec3 xyz; in vec4 uv; in float light; out vec4 at; out float lit;
void main() { gl_Position = view * vec4(xyz, 1); at = uv; lit = light; }"""
SCENE_FRAGMENT = """#version 330
uniform sampler2D base, shadow; in vec4 at; in float lit; out vec3 colour;
void main() { vec4 c = texture(base, at.xy, -1.0); CUT colour = c.rgb * lit * texture(shadow, at.zw).rgb; }"""
SKY_VERTEX = """#version 330
uniform mat3 rays; in vec2 xy; out vec3 ray;
void main() { gl_Position = vec4(xy, 1, 1); ray = rays * vec3(xy, 1); }"""
SKY_FRAGMENT = """#version 330
uniform sampler2D base; uniform int kind; in vec3 ray; out vec3 colour;
void main() {  // a cylinder: the picture goes round once (kind 4), four times (0), or holds two halves (2)
  float u = atan(ray.y, ray.x) / 6.2831853 + 1, z = ray.z / length(ray.xy);
  float v = clamp(kind == 4 ? (z + 1) / 2 : (z + 0.5) / 1.5, 0.01, 0.99);
  vec2 at = kind == 4 ? vec2(-u, v) : vec2(4 * u, kind == 2 ? (v + mod(floor(4 * u), 2)) / 2 : v);
  colour = textureLod(base, at, 0).rgb;
}"""


class Graphics(NamedTuple):
    gl: moderngl.Context
    screen: moderngl.Framebuffer
    scenes: list[Any]  # programs for solid textures, and for those with holes
    sky: Any


class Skin(NamedTuple):
    base: moderngl.Texture
    has_holes: bool
    shadow: moderngl.Texture


@functools.cache
def graphics() -> Graphics:
    """Start this before TensorFlow, whose own LLVM would clash with Mesa's."""
    os.environ.setdefault("LP_NUM_THREADS", "0")  # draw in the calling thread: a sixth less CPU than one worker
    os.environ.setdefault("EGL_PLATFORM", "surfaceless")
    gl = moderngl.create_context(standalone=True, backend="egl")  # type: ignore[arg-type]
    gl.gc_mode, gl.depth_func = "auto", "<="
    gl.enable(moderngl.DEPTH_TEST | moderngl.CULL_FACE)
    scenes = [gl.program(SCENE_VERTEX, SCENE_FRAGMENT.replace("CUT", cut)) for cut in ("", "if (c.a < 0.5) discard;")]
    for program in scenes:
        program["shadow"] = 1
    screen = gl.simple_framebuffer((COLUMNS, ROWS))
    screen.scissor = 0, ROWS - BONNET_ROW, COLUMNS, BONNET_ROW
    return Graphics(gl, screen, scenes, gl.program(SKY_VERTEX, SKY_FRAGMENT))


def _picture(path: Path) -> Image.Image:
    """Pillow lacks SGI's grey with alpha, so that is presented to it as one grey picture of twice the height."""
    data = path.read_bytes()
    if data[:2] != b"\x01\xda" or data[10:12] != b"\0\2":  # SGI's mark, and two channels
        return Image.open(path).convert("RGBA")
    header = data[:4] + b"\0\2" + data[6:8] + (2 * int.from_bytes(data[8:10])).to_bytes(2) + b"\0\1"
    alpha, grey = np.split(np.array(Image.open(io.BytesIO(header + data[12:]))), 2)
    return Image.fromarray(np.dstack([grey, grey, grey, alpha]))


def _texture(track: Track, name: str, most_px: int) -> tuple[moderngl.Texture, bool]:
    """The texture, or white if there is none, and whether it has holes."""
    folders = [track.folder, TORCS / "data/textures", TORCS / "data/objects", TORCS / "data/img"]
    paths = (folder / file for folder in folders for file in (name, f"{name.rsplit('.', 1)[0]}.png"))
    image = next(map(_picture, filter(Path.is_file, paths)), Image.new("RGBA", (1, 1), "white"))
    bands = [band.reduce(max(1, max(image.size) // most_px)) for band in image.split()]
    image = Image.merge("RGBA", bands).transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    texture = graphics().gl.texture(image.size, 4, image.tobytes())
    texture.build_mipmaps()
    return texture, bool(np.asarray(bands[3]).min() < 128)


def _turned(a: np.ndarray, b: np.ndarray, degrees: float) -> tuple[np.ndarray, np.ndarray]:
    """Turn the axis `a` towards the axis `b`."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return a * cos + b * sin, b * cos - a * sin


class Camera:
    def __init__(self, track: Track) -> None:
        gl, mesh = graphics().gl, track.mesh
        corners = np.concatenate([mesh.corners, mesh.corners[mesh.two_sided, ::-1]])
        skin = np.append(mesh.skin, mesh.skin[mesh.two_sided])
        corners, self.skin = corners[np.argsort(skin, kind="stable")], np.sort(skin)
        places = corners[:, :, :3]
        normals = np.cross(places[:, 1] - places[:, 0], places[:, 2] - places[:, 0])
        self.normals = normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9)
        self.middles = places.mean(axis=1)
        self.radii_m = np.linalg.norm(places - self.middles[:, None], axis=2).max(axis=1)

        sun = np.array([float(track.setting("Graphic", f"light position {axis}", "1")) for axis in "xyz"])
        light = 0.7 + 0.3 * np.clip(self.normals @ sun / np.linalg.norm(sun), 0, 1)
        vertices = gl.buffer(np.dstack([corners, np.repeat(light[:, None], 3, 1)]).astype("f4").tobytes())
        self.indices = gl.buffer(reserve=len(corners) * 12)
        layout = [(vertices, "3f 4f 1f", "xyz", "uv", "light")]
        self.arrays = [gl.vertex_array(program, layout, self.indices) for program in graphics().scenes]

        texture = functools.cache(functools.partial(_texture, track))
        self.skins = [Skin(*texture(base, 512), texture(shadow, 4096)[0]) for base, shadow in mesh.skins]
        for one in self.skins:  # one shadow map covers the whole track, so it is never minified much
            one.shadow.filter = moderngl.LINEAR, moderngl.LINEAR
        self.sky = gl.vertex_array(graphics().sky, gl.buffer(np.array([-1, -1, 3, -1, -1, 3], "f4")), "xy")
        self.sky_picture = texture(track.setting("Graphic", "background image", "background.png"), 2048)[0]
        self.sky_kind = int(track.setting("Graphic", "background type", "0"))
        self.culled_at: tuple[np.ndarray, np.ndarray] = np.full(3, np.inf), np.zeros(3)

    def _cull(self, eye: np.ndarray, ahead: np.ndarray) -> None:
        """Keep what may show from near this pose, and is about a pixel or more across."""
        gaps = self.middles - eye.astype("f4")
        distances_m, reach_m = np.linalg.norm(gaps, axis=1), self.radii_m + CULL_M
        in_view = gaps @ ahead.astype("f4") + 1.4 * reach_m > 0.39 * distances_m  # within 67 degrees of ahead
        large = distances_m - reach_m < np.minimum(FAR_M, 2 * FOCAL_PX * self.radii_m)
        seen = np.flatnonzero(in_view & large & (np.einsum("ij,ij->i", gaps, self.normals) < CULL_M))
        seen = seen[np.lexsort((distances_m[seen], self.skin[seen]))]
        self.indices.write((seen[:, None] * 3 + np.arange(3)).astype("u4").tobytes())
        batches = zip(*np.unique(self.skin[seen], return_index=True, return_counts=True), strict=True)
        # Solid and near ones first, since they hide the most.
        self.batches = sorted(batches, key=lambda batch: (self.skins[batch[0]].has_holes, distances_m[seen[batch[1]]]))
        self.culled_at = eye, ahead

    def shoot(self, axle: np.ndarray, axes: np.ndarray, camera: str = "center", recording: bool = False) -> np.ndarray:
        """An RGB frame from a car with the road under its rear axle at `axle`, and the axes right, up and ahead."""
        right, up, ahead = axes
        eye = axle + axes.T @ (scenery.CAMERA_RIGHT_M[camera], scenery.CAMERA_HEIGHT_M, scenery.CAMERA_AHEAD_M)
        ahead, right = _turned(ahead, right, scenery.YAW_DEG)
        ahead, up = _turned(ahead, up, -(scenery.RECORDING_PITCH_DEG if recording else scenery.DRIVING_PITCH_DEG))
        right, up = _turned(right, up, scenery.ROLL_DEG)  # Unity's positive roll lifts the camera's right side
        if np.linalg.norm(eye - self.culled_at[0]) > CULL_M or ahead @ self.culled_at[1] < CULL_COSINE:
            self._cull(eye, ahead)

        zoom_x, zoom_y, depth = 2 * FOCAL_PX / COLUMNS, 2 * FOCAL_PX / ROWS, (FAR_M + NEAR_M) / (FAR_M - NEAR_M)
        view = np.array([right * zoom_x, up * zoom_y, ahead * depth, ahead])
        view = np.column_stack([view, -view @ eye - [0, 0, NEAR_M * (1 + depth), 0]])
        _, screen, scenes, sky = graphics()
        screen.use()
        screen.clear()
        for program in scenes:
            program["view"].write(view.T.astype("f4").tobytes())
        for skin, first, count in self.batches:
            self.skins[skin].base.use(0)
            self.skins[skin].shadow.use(1)
            self.arrays[self.skins[skin].has_holes].render(vertices=3 * int(count), first=3 * int(first))
        sky["rays"].write(np.array([right / zoom_x, up / zoom_y, ahead], "f4").tobytes())
        sky["kind"] = self.sky_kind
        self.sky_picture.use(0)
        self.sky.render()
        frame = np.frombuffer(screen.read(), np.uint8).reshape(ROWS, COLUMNS, 3)[::-1].copy()
        frame[BONNET_ROW:] = BONNET
        return frame
