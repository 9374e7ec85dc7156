import base64
import errno
import itertools
import json
import queue
import re
import select
import shutil
import signal
import socket
import sys
import threading
import time
import urllib.error
import urllib.request
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import socketio
import websocket
from conftest import FORMAT_1, ROOT, free_port, refusal, serving, start, wait_for
from hypothesis import given
from hypothesis import strategies as st

import drive
from understudy import files, frames
from understudy.model_files import driver, model_file
from understudy.model_files.about import About
from understudy.model_files.driver import Sight
from understudy.practice.client import IDLE, LOCALES, Client
from understudy.serving import live, recorder, stream, wire
from understudy.serving.server import listen


def next_event(client):
    while not (packet := client.socket.recv()).startswith("42"):
        pass
    return packet


def steers(angles):
    return SimpleNamespace(see=lambda *_: Sight(np.array([next(angles)])))


def http(port, path, body=None, **headers):
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}{path}", body, {"Content-Type": "application/json", **headers}
    )
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).status
    except urllib.error.HTTPError as error:
        return error.code


@given(st.floats(-1, 1), st.sampled_from(list(LOCALES.values())))
def test_every_locale_reads_our_numbers(value, locale):
    assert locale.read(wire.write_number(value)) == pytest.approx(value, abs=1e-6)


@given(st.floats(-200, 200), st.sampled_from(list(LOCALES.values())))
def test_we_read_every_locales_numbers(value, locale):
    assert wire.read_number(locale.write(value)) == pytest.approx(value, abs=1e-4)


def test_the_stand_in_misreads_as_the_real_client_does():
    assert [LOCALES[name].read("0.25") for name in ("en-US", "de-DE", "fr-FR", "fa-IR")] == [0.25, 25, None, None]
    assert [LOCALES[name].read("0,25") for name in ("en-US", "de-DE", "de-CH")] == [25, 0.25, None]
    assert [LOCALES[name].write(-6.25) for name in ("de-DE", "ar-SA", "fa-IR")] == ["-6,2500", "6.2500-", "6/2500-"]
    assert [LOCALES["en-US"].read(value) for value in (0.25, None, "", "NaN", "1e39")] == [None] * 5


@pytest.mark.parametrize("locale", LOCALES)
def test_the_models_steering_arrives_unchanged(server, trained, jpeg, locale):
    expected = [driver.load(trained).steer(frames.decode(jpeg)[None], mph).item() for mph in (12.3456, 29.5)]
    with Client(server.port, locale) as client:
        slow, fast = client.ask(jpeg, 12.3456), client.ask(jpeg, 29.5)
    assert [slow.steering, fast.steering] == pytest.approx(expected, abs=1e-5)
    assert slow.throttle > 0.5 and fast.throttle < 0


def test_the_opening_has_a_sid_and_a_ping_gets_its_pong(server):
    with Client(server.port) as client:
        packets = sorted(client.socket.recv() for _ in range(3))
    assert "sid" in json.loads(packets[0][1:]) and packets[1] == "3"


def test_manual_mode_is_answered_with_an_empty_object(server, jpeg):
    with Client(server.port) as client:
        client.emit(None)
        assert next_event(client) == '42["manual",{}]'
        assert client.ask(jpeg, 10).throttle > 0


def test_a_client_that_missed_its_cue_is_nudged_with_a_neutral_steer(server, jpeg):
    with Client(server.port) as client:
        event, controls = json.loads(next_event(client)[2:])
        assert (event, float(controls["steering_angle"]), float(controls["throttle"])) == ("steer", 0, 0)
        assert client.ask(jpeg, 10).throttle > 0


def test_nudges_leave_no_more_messages_in_flight(server, jpeg):
    with Client(server.port) as client:
        nudges = [next_event(client) for _ in range(2)]
        for _ in range(2 + len(nudges)):  # a stalled simulator wakes, and answers the opening and each nudge
            client.emit(client.telemetry(jpeg, 10, IDLE))
        assert all(client.reply().throttle > 0 for _ in range(2))
        assert not select.select([client.socket.sock], [], [], 0.5)[0]
        assert client.ask(jpeg, 10).throttle > 0


def test_replies_do_not_wait_for_an_acknowledgement():
    with (
        listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as link,
    ):
        assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_each_telemetry_in_flight_gets_exactly_one_reply_in_order(server, jpeg):
    with Client(server.port) as client:
        for speed in (0, 20, 30, 0):
            client.emit(client.telemetry(jpeg, speed, IDLE))
        throttles = [client.reply().throttle for _ in range(4)]
        assert not select.select([client.socket.sock], [], [], 1.2 * stream.NUDGE_S)[0]
    assert throttles[0] == throttles[3] == 1 and throttles[2] < 0 <= throttles[1] < 1


def test_every_kind_of_bad_frame_gets_a_safe_reply(server, jpeg):
    def encoded(data):
        return base64.b64encode(data).decode()

    with Client(server.port) as client:
        before, good = client.ask(jpeg, 10), client.telemetry(jpeg, 10, IDLE)
        images = ["", "%%%", "ü", 7, None, encoded(jpeg[:3000]), encoded(frames.encode(np.zeros((8, 8, 3), np.uint8)))]
        faults = [good | {"image": image} for image in images] + [
            good | {"speed": speed} for speed in ("NaN", "", None, [])
        ]
        for fault in [*faults, {"speed": "1"}, "text", [1], 5]:
            client.emit(fault)
            assert client.reply() == (before.steering, 0)
        client.send('42["telemetry",{"speed":')
        assert client.reply() == (before.steering, 0)
        client.send('42["unknown",{}]')
        assert client.ask(jpeg, 10).throttle > 0


def test_steering_is_clipped_and_never_non_finite(jpeg, caplog):
    outputs = iter([3.0, np.nan, np.inf])
    pilot = drive.Pilot(steers(outputs), live.Status(20))
    telemetry = {"image": base64.b64encode(jpeg), "speed": "5.0"}
    replies = [pilot.reply("car", telemetry)[1] for _ in range(3)]
    assert [float(reply["steering_angle"]) for reply in replies] == [1, 1, 1]
    assert [float(reply["throttle"]) > 0 for reply in replies] == [True, False, False]
    assert len(caplog.records) == 1


def test_it_survives_clean_and_dropped_connections(server, jpeg):
    for dropped in [True, False] * 5:
        with Client(server.port) as client:
            assert client.ask(jpeg, 10).throttle > 0
            if dropped:
                client.emit(client.telemetry(jpeg, 10, IDLE))
                client.socket.shutdown()


def test_a_second_client_leaves_the_first_ones_speed_control_alone(server, jpeg):
    def throttles(disturb):
        with Client(server.port) as client:
            return [(disturb(step), client.ask(jpeg, 19, time=step / 10).throttle)[1] for step in range(20)]

    with Client(server.port) as other:
        assert throttles(lambda step: other.ask(jpeg, 30, time=step)) == throttles(lambda step: None)


@pytest.mark.parametrize("transport", ["websocket", "polling"])
def test_a_standard_client_works_too(server, jpeg, transport):
    client, replies = socketio.Client(reconnection=False), queue.Queue()
    client.on("steer", replies.put)
    client.connect(f"http://127.0.0.1:{server.port}", transports=[transport])
    try:
        client.emit("telemetry", {"speed": 3.5, "image": base64.b64encode(jpeg).decode()})
        assert float(replies.get(timeout=10)["throttle"]) == 1
    finally:
        client.eio.disconnect(abort=True)


def test_without_quick_acks_a_first_fragment_is_answered_with_a_no_op(jpeg, trained, tmp_path):
    """As on Windows and macOS."""
    script = tmp_path / "elsewhere.py"
    script.write_text("import socket\nvars(socket).pop('TCP_QUICKACK', None)\nimport drive\ndrive.main()\n")
    with start(script, trained, "--port", port := free_port(), env={"PYTHONPATH": str(ROOT)}) as process:
        try:
            wait_for(process, "AUTONOMOUS MODE")
            with Client(port) as client:
                assert client.ask(jpeg, 10).throttle > 0
                client.socket.send_frame(websocket.ABNF.create_frame(b'42["tele', websocket.ABNF.OPCODE_TEXT, fin=0))
                assert client.socket.recv() == "6"
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of unacknowledged bytes")
def test_a_first_fragment_is_acknowledged_before_the_delayed_ack(server, jpeg):
    import fcntl
    import termios

    def acknowledged_soon():
        for _ in range(20):  # Linux acknowledges a new connection's first packets at once anyway
            client.ask(jpeg, 10)
        client.socket.send_frame(websocket.ABNF.create_frame(b'42["telemetry",', websocket.ABNF.OPCODE_TEXT, fin=0))
        time.sleep(0.025)  # a delayed acknowledgement takes 40 ms or more
        waiting = fcntl.ioctl(client.socket.sock, termios.TIOCOUTQ, bytes(4))
        client.socket.send_frame(websocket.ABNF.create_frame(b"null]", websocket.ABNF.OPCODE_CONT))
        assert client.reply() is None
        return not any(waiting)

    with Client(server.port) as client:
        assert any(acknowledged_soon() for _ in range(5))


def test_other_web_origins_are_refused(server):
    url = f"ws://127.0.0.1:{server.port}/socket.io/?EIO=4&transport=websocket"
    for origin in ("http://elsewhere.example", "null", "http://127.0.0.1:1"):
        with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
            websocket.create_connection(url, origin=origin, socket=socket.create_connection(("127.0.0.1", server.port)))
        assert (
            http(server.port, "/state", Origin=origin)
            == http(server.port, "/speed", b'{"mph": 5}', Origin=origin)
            == 403
        )
    assert http(server.port, "/state", Host=f"rebound.example:{server.port}") == 403
    assert http(server.port, "/state", Origin=f"http://127.0.0.1:{server.port}") == 200
    assert {http(server.port, "/speed", body) for body in (b'{"mph": NaN}', b'{"mph": -1}', b'{"mph": "9"}', b"[")} == {
        400
    }


def test_it_listens_on_loopback_only(server):
    listening = [link.laddr for link in psutil.Process(server.pid).net_connections() if link.status == "LISTEN"]
    assert listening == [("127.0.0.1", server.port)]


def test_an_oversized_message_ends_only_its_connection(server, jpeg):
    with Client(server.port) as client, pytest.raises((OSError, websocket.WebSocketException)):
        client.ask(bytes(2_000_000), 10)
    with Client(server.port) as client:
        assert client.ask(jpeg, 10).throttle > 0


def test_with_no_model_named_it_takes_model_h5_or_else_the_shipped_one(trained):
    with serving("--speed=9") as process:
        assert "shipped model drives" in process.greeting and "lake.h5 at 9 mph" in process.greeting
    shutil.copy(trained, "model.h5")
    with serving("--speed=9") as process:
        assert "Driving model.h5" in process.greeting
        assert not any("tensorflow" in part.path for part in psutil.Process(process.pid).memory_maps())


def test_a_missing_backend_gets_one_line(copy):
    Path("torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    process = start("convert.py", FORMAT_1, "--out", "new.h5", env={"KERAS_BACKEND": "torch", "PYTHONPATH": "."})
    (line,) = process.communicate()[1].splitlines()
    assert process.returncode == 1 and "pip install torch" in line


def test_a_busy_port_and_a_missing_model_are_explained(server, trained):
    assert "no model at typo.h5" in refusal(drive, "typo.h5", "--port", free_port())
    assert f"Port {server.port} is in use" in refusal(drive, trained, "--port", server.port)
    assert "practice laps only" in server.greeting and "at 20 mph" in server.greeting


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_run_is_saved_whole_beside_what_was_there(trained, jpeg, stop):
    model_file.save(model_file.read(trained)[0], Path("slow.h5"), About(typical_speed_mph=12.0))
    Path("run1").mkdir()
    Path("run1/mine.jpg").write_bytes(b"mine")
    with serving("slow.h5", "run1", env={"TZ": "Asia/Tokyo"}) as process, Client(process.port) as client:
        assert "at 12 mph" in process.greeting
        answers = [client.ask(jpeg, 11.5) for _ in range(200)]
        process.send_signal(stop)
        out, err = process.communicate(timeout=20)
    assert process.returncode == 0 and "Saved 200 frames" in out and not err
    table = pd.read_csv("run1/run_log.csv")
    np.testing.assert_allclose(table[["steering", "throttle"]], answers, atol=2e-6)
    assert all(Path("run1", name).read_bytes() == jpeg for name in table["image"]) and table["image"].is_unique
    assert re.fullmatch(r"\d{4}(_\d\d){5}_\d{3}\.jpg", table["image"][0])
    taken = datetime.strptime(table["image"][0], "%Y_%m_%d_%H_%M_%S_%f.jpg").replace(tzinfo=UTC)
    assert abs(time.time() - taken.timestamp()) < 600
    assert Path("run1/mine.jpg").read_bytes() == b"mine"


def test_frames_of_one_millisecond_are_all_kept_and_saving_never_blocks(monkeypatch):
    disk_ready, write_new = threading.Event(), files.write_new
    monkeypatch.setattr(recorder, "stamp", lambda _: "same")
    monkeypatch.setattr(files, "write_new", lambda *args: disk_ready.wait(10) and write_new(*args))
    run = recorder.Recorder(Path("run"))
    for data in (b"a", b"b", b"c"):
        run.add(data, 0, 0, 0)
    assert run.saved == 0
    disk_ready.set()
    run.close()
    assert [path.read_bytes() for path in sorted(Path("run").glob("*.jpg"))] == [b"a", b"b", b"c"]


def test_a_full_disk_stops_the_recording_and_not_the_car(jpeg, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    run = recorder.Recorder(Path("run"))
    pilot = drive.Pilot(steers(itertools.repeat(0.5)), live.Status(20), run)
    replies = [pilot.reply("car", {"image": base64.b64encode(jpeg), "speed": "5"})[1] for _ in range(50)]
    run.close()
    assert all(float(reply["throttle"]) > 0 for reply in replies)
    assert caplog.text.count("No space left") == 1 and not list(Path("run").glob("*.jpg"))
