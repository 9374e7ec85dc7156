"""Attention, videos, the report and the live page."""

import shutil
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from conftest import call, refusal
from PIL import Image

import model
import video
from understudy import frames, networks
from understudy.backend import keras
from understudy.practice.client import Client
from understudy.recipes import RECIPES
from understudy.reporting import attention
from understudy.serving.recorder import Recorder


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 1280, "height": 800}) as tab:
        tab.requested = []
        tab.on("request", lambda request: tab.requested.append(request.url))
        yield tab


@pytest.fixture
def saved_run():
    run = Recorder(Path("run.1"))
    for i in range(30):
        run.add(frames.encode(np.full((160, 320, 3), (8 * i, 100, 20), np.uint8)), -0.5, 0.2, 17)
    run.close()
    return run.folder


def watch(path):
    reader = imageio_ffmpeg.read_frames(path)
    about = next(reader)
    return about, np.array([np.frombuffer(frame, np.uint8).reshape(*about["size"][::-1], 3) for frame in reader])


@pytest.mark.parametrize("name", RECIPES)
def test_attention_lands_on_the_only_thing_in_the_frame(name):
    keras.utils.set_random_seed(0)
    frame = np.full((160, 320, 3), 128, np.uint8)
    frame[92:108, 200:224] = np.random.default_rng(0).integers(0, 2, (4, 6, 1)).repeat(4, 0).repeat(4, 1) * 255
    heat = attention.mapper(networks.build(RECIPES[name])[0])(frame)
    top, bottom = RECIPES[name].input.crop
    assert heat.shape == (160, 320) and not heat[:top].any() and not heat[bottom:].any()
    assert np.argwhere(heat > 0.9).mean(axis=0) == pytest.approx([100, 212], abs=8)


def test_video_writes_h264_in_order_beside_the_folder(saved_run):
    (saved_run / "damaged.jpg").write_bytes(b"no")
    call(video, f"{saved_run}/")
    about, pictures = watch("run.1.mp4")
    assert (about["codec"], about["fps"], about["pix_fmt"][:7]) == ("h264", 60, "yuv420p")
    np.testing.assert_allclose(pictures[:, 80, 160], [(8 * i, 100, 20) for i in range(30)], atol=6)


def test_overlays_are_drawn(saved_run, trained):
    call(video, saved_run, "--fps", 10, "--steering", "--speed", "--attention", trained)
    about, pictures = watch("run.1.mp4")
    assert (about["fps"], about["size"]) == (10, (640, 320))
    needle = np.argwhere((pictures[0, 200:] > (200, 170, 0)).all(axis=2) & (pictures[0, 200:, :, 2] < 90))
    assert 280 < needle[:, 1].mean() < 315 and pictures[0, :40, 540:].max() > 200
    call(video, saved_run, "--out", "run.gif")
    assert Image.open("run.gif").n_frames == 30


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files the POSIX way")
def test_a_full_disk_leaves_the_earlier_video(saved_run):
    import resource

    Path("run.1.mp4").write_bytes(b"earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        message = refusal(video, saved_run)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "free space" in message and Path("run.1.mp4").read_bytes() == b"earlier"


def test_video_explains_what_is_missing(saved_run):
    assert "not a folder" in refusal(video, "nowhere") and "holds no" in refusal(video, ".")
    (saved_run / "run_log.csv").unlink()
    assert "run_log.csv" in refusal(video, saved_run, "--speed")


def test_the_report_stands_alone_and_names_stay_text(page, copy):
    name = "a&amp;b $x$" if sys.platform == "win32" else "<img src=x onerror=document.title=1> $x$"
    call(model, copy.rename(name), "--samples", 128, "--learning-rate", 1e-9)
    (report,) = Path("models").glob("*/report.html")
    page.goto(Path(shutil.copy(report, "moved.html")).resolve().as_uri())
    assert "The model needed" in page.inner_text("h1") and page.title().startswith("Understudy run")
    assert name in page.inner_text("pre") and "never steers" in page.inner_text("table")
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert widths == [1100] * 7 and len(list(report.parent.glob("*.png"))) == 7
    assert all(url.startswith(("file:", "data:")) for url in page.requested)
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280


def test_the_live_page_shows_the_drive_and_sets_the_speed(page, server, jpeg):
    address = f"http://127.0.0.1:{server.port}/"
    page.goto(address)
    page.wait_for_selector("#state:has-text('Waiting')")
    with Client(server.port) as client:
        assert client.ask(jpeg, 15).throttle > 0.5
        page.wait_for_selector("#speed:has-text('15.0 mph')")
        assert page.inner_text("#state") == "Driving"
        for picture in ("camera", "attention"):
            assert page.locator(f"#{picture}").evaluate("image => image.decode().then(() => image.naturalWidth)") == 320
        for mph, braking in [("9", True), ("20", False)]:
            with page.expect_response(address + "speed"):
                page.fill("#control", mph)
            assert (client.ask(jpeg, 15).throttle < 0) == braking
    assert all(url.startswith((address, "data:")) for url in page.requested)
