import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from data_utils import read_log
from understudy import driving_log
from understudy.cli import UserError

VALUES = ["steering", "throttle", "brake", "speed"]
HEADER = ["center", "left", "right", *VALUES]
LOG = Path("driving_log.csv")


def read(text, encoding="utf-8"):
    LOG.write_bytes(text.encode(encoding))
    return read_log(LOG)


def line(numbers, i=0):
    return f"IMG/center_{i}.jpg,IMG/left_{i}.jpg,IMG/right_{i}.jpg,{numbers}\n"


def number(low, high):
    return st.floats(low, high, width=32).map(lambda value: f"{value + 0.0:.7G}")


rows = st.lists(st.tuples(number(-1, 1), number(0, 1), number(0, 1), number(0, 31)), min_size=1, max_size=6)
folders = st.sampled_from(["", "IMG/", "C:\\Users\\Größe\\run 1,5\\IMG\\", "/home/o'b/my laps, v2.jpg.d/IMG/"])


@given(
    rows=rows,
    folder=folders,
    form=st.sampled_from([(",", "."), (", ", "."), (", ", ","), (";", ","), (";", "."), ("\t", ","), ("\t ", ".")]),
    top=st.sampled_from(["", "header", "HEADER", "My laps\n\n", "title and header"]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    indexed=st.booleans(),
    sides=st.booleans(),
)
def test_every_saved_form_reads_the_same(rows, folder, form, top, ending, encoding, indexed, sides):
    separator, point = form
    header = separator.join([""] * indexed + HEADER)
    lines = [{"header": header, "HEADER": header.upper(), "title and header": f"Laps\n{header}"}.get(top, top)]
    for i, row in enumerate(rows):
        images = [f"{folder}{camera}_{i}.jpg" if sides or camera == "center" else "" for camera in HEADER[:3]]
        lines.append(separator.join([str(i)] * indexed + images + [cell.replace(".", point) for cell in row]))
    table = read(ending.join(lines) + ending, encoding)
    assert table[VALUES].to_numpy().tolist() == [list(map(float, row)) for row in rows]
    assert list(table["center"]) == [f"center_{i}.jpg" for i in range(len(rows))]
    assert table["right"].notna().all() if sides else table[["left", "right"]].isna().all(axis=None)


@given(rows)
def test_bare_decimal_commas_never_give_a_wrong_number(rows):
    lines = [line(",".join(row).replace(".", ","), i) for i, row in enumerate([("0", "1", "0", "30.19031"), *rows])]
    table = read("".join(lines))
    for found in table[1:].itertuples():
        assert [getattr(found, name) for name in VALUES] == list(map(float, rows[found.line - 2]))
    assert len(table) + table.attrs["skipped"] == len(lines)


@given(st.binary(max_size=40), st.integers(0, 200), st.integers(0, 20))
@example(b'"', 50, 0)
def test_damage_gives_a_message_or_leaves_the_other_rows_right(junk, place, length):
    damaged = (line("0.25,1,0,30.19") * 3).encode()
    LOG.write_bytes(damaged[:place] + junk + damaged[place + length :] + b"\n" + line("-0.5,1,0,12.5", 9).encode())
    try:
        table = read_log(LOG)
    except UserError as error:
        assert str(LOG) in str(error)
    else:
        assert table.iloc[-1][VALUES].tolist() == [-0.5, 1, 0, 12.5]
        assert table["steering"].between(-1, 1).all()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (line("0.1,1,0,17793"), "speed 17793 is impossible"),
        (line("12.5,1,0,30.1"), "steering 12.5 is impossible"),
        (line(",1,0,30.1,4"), "steering '' is not a number"),
        (line("nan,1,0,30.1"), "not a number"),
        (line("0,1,0,0,25"), "several readings"),
        (line("0.1,1"), "cut off"),
        (",left_1.jpg,right_1.jpg,0.1,1,0,30\n", "no centre image"),
        (line("0.1,1,0,30.1").strip() + line("0.2,1,0,30.1"), "run together"),
        ("IMG/center_1.jpg,IMG/le", "cut off"),
        (line("0.1,1,0,3").strip(), "cut off inside the speed"),
    ],
)
def test_a_doubtful_line_is_left_out_and_named(bad, cause, caplog):
    assert len(read(line("0.1,1,0,30.19") + bad)) == 1
    assert "line 2" in caplog.text and cause in caplog.text


def test_whole_numbers_are_judged_by_the_width_of_their_neighbours():
    assert read(line("0.25,0.4,0,33.1,2") + line("0,0,0,12,1"))["speed"].tolist() == [33.1, 12]
    assert read(line("0.25,0.4,0,33.1") + line("0,1,0,12,7531"))["speed"].tolist() == [33.1, 12.7531]


@pytest.mark.parametrize(
    "numbers",
    ["\u22120.25,1,0,30.5", "0.25-,1,0,30.5", " - 0,25, 1, 0, 30,5", " -0.25, 1, 0, 30.5,ok", " -0,25, 1, 0, 30,5,"],
)
def test_other_minus_signs_and_trailing_cells(numbers):
    assert read(line(numbers))[VALUES].to_numpy().tolist() == [[-0.25, 1, 0, 30.5]]


@pytest.mark.parametrize(
    "text",
    [
        "img,throttle,steering,brake,speed\nc.jpg,1,-0.2,0,30.19\n",
        "center,left,right,steering_left,steering,throttle,brake,speed\nc.jpg,l.jpg,r.jpg,0.05,-0.2,1,0,30.19\n",
        "center,steering,throttle,brake,speed\nc.jpg,-0,2,1,0,30,19\n",
        "Steering and speed, lap 1\nC:\\a.jpg files\\c.jpg,,,-0.2,1,0,30.19\n",
    ],
)
def test_headers_of_other_tools(text):
    assert read(text)[["center", *VALUES]].to_numpy().tolist() == [["c.jpg", -0.2, 1, 0, 30.19]]


def test_columns_follow_the_header():
    table = read('speed,steering,center,brake,throttle\n20.5,"-0,25",IMG/c.jpg,0,1\n')
    assert table.iloc[0][["center", *VALUES]].tolist() == ["c.jpg", -0.25, 1, 0, 20.5]
    assert pd.isna(table["left"][0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no usable rows"),
        ("a,b\n1,2\n", "no usable rows"),
        ("center,left,right,throttle,brake,speed\nc.jpg,,,0,0,1", "no steering column"),
        ("a.jpg,0.1,1\nb.jpg,0.2,1\n", "nothing says which"),
        ("0.jpg 0.000000\n1.jpg 3.500000\n", "SullyChen"),
        ("".join(line(f"{angle},1,0,30.2") for angle in (0, 0.4, 3.5, -7.25, 0, 12.5)), "in degrees, divide it by 25"),
        ("".join(line(f"0.1,{pedal},0,30.2") for pedal in (0, 1, 55, 100, 100)), "throttle column must run from"),
        (
            ",center,left,right,steering,speed,throttle,break\n"
            + "".join(f"{i}," + line(f"0.0,1,0,{speed}") for i, speed in enumerate([0.2, 0.7, 5.1, 12.4, 20.3])),
            "header .* contradicts the values",
        ),
    ],
)
def test_a_file_that_is_no_log_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        read(text)


def test_a_header_typed_over_the_first_row():
    table = read("camera_center,camera_left,camera_right,steering,0,0,speed\n" + line("-0.2,1,0,30.19"))
    assert table[VALUES].to_numpy().tolist() == [[-0.2, 1, 0, 30.19]]


@pytest.mark.parametrize("top", ["", "image,steering\n", "center;angle\n"])
def test_a_log_of_only_image_and_steering(top):
    table = read(top + "IMG/a.jpg,-0.25\nIMG/b.jpg,0\n".replace(",", ";" if ";" in top else ","))
    assert table["steering"].tolist() == [-0.25, 0] and table["speed"].isna().all()


def test_a_name_keeps_the_folders_that_tell_it_from_another():
    text = "C:\\me\\IMG\\x.jpg,,,0.5,1,0,9\nC:\\me\\IMG_flipped\\x.jpg,,,-0.5,1,0,9\nC:\\me\\IMG\\y.jpg,,,0,1,0,9\n"
    assert read(text)["center"].tolist() == ["IMG/x.jpg", "IMG_flipped/x.jpg", "y.jpg"]


@pytest.mark.parametrize(("member", "step"), [("xl/workbook.xml", "save it as CSV"), ("IMG/a.jpg", "Unzip it first")])
def test_archives_are_named(member, step):
    with zipfile.ZipFile(LOG, "w") as archive:
        archive.writestr(member, line("0,1,0,30.1"))
    with pytest.raises(UserError, match=step):
        read_log(LOG)


def test_a_huge_log_is_refused_unread():
    with LOG.open("wb") as file:
        file.truncate(driving_log.MAX_LOG_BYTES + 1)
    with pytest.raises(UserError, match="limit"):
        read_log(LOG)
    with pytest.raises(UserError, match="limit"):
        read("IMG/\n" * (driving_log.MAX_LOG_LINES + 1))
