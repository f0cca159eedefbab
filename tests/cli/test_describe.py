import re

import pytest

CHECKINS = (
    "userId;venue_id;utc_time;lat;lng;[red]note\x1b[0m\n"
    "1;5;2024-01-15 09:30;35,7;139,7;\n"
    "1;5;2024-01-15 09:30;35,7;139,7;\n"
    "1;5;2024-01-16 09:30;35,7;139,7;\n"
    "2;6;2024-03-01 16:00;0;0;\n"
)
INVALID_ROW = "3;7;never;1;1;\n"


@pytest.fixture
def run_describe(run_command, tmp_path):
    """A function that describes CSV `content` and returns the output lines and stderr."""

    def run(content, flags="", status=0):
        (tmp_path / "c.csv").write_text(content)
        output = run_command(f"describe c.csv {flags}", status)
        return [re.sub(" +", " ", line.strip()) for line in output.out.splitlines()], output.err

    return run


def test_statistics_and_reading_details_are_printed(run_describe):
    lines, _ = run_describe(CHECKINS)
    assert set(lines) >= {
        "check-ins 3",
        "users 2",
        "repeat visits 33.3%",
        "dates 2024-01-15 18:30 to 2024-03-02 01:00, local time",
        "Check-ins from c.csv",
        "encoding utf-8",
        "lon column 'lng'",
        r"not used '[red]note\x1b[0m'",
        "the zone of the coordinates, Asia/Tokyo 3",
        "duplicate check-ins, dropped 1",
        "POIs without coordinates, kept 1",
    }


def test_reading_flags_are_applied(run_describe):
    flags = "--tz +01:00 --skip-bad-rows --bbox 35,139,36,140 --column lon=lng"
    lines, _ = run_describe(CHECKINS + INVALID_ROW, flags)
    assert set(lines) >= {
        "the zone given, +01:00 4",
        "unreadable rows of check-ins, skipped 1",
        "check-ins outside the box, dropped 1",
    }


@pytest.mark.parametrize(
    ("flags", "expected"), [("", "1 to 5"), ("--rating-scale -1,9", "-1 to 9")]
)
def test_rating_scale_is_printed(run_describe, flags, expected):
    lines, _ = run_describe("user,poi,rating\n1,1,3\n1,2,4\n2,1,5\n", flags)
    assert {"ratings 3, from 3 to 5", f"rating scale {expected}"} <= set(lines)


def test_plot_file_is_replaced_only_on_success(run_describe, tmp_path):
    (image := tmp_path / "p.png").write_bytes(b"old")
    lines, stderr = run_describe(CHECKINS + INVALID_ROW, "--plot p.png", status=1)
    assert (lines, image.read_bytes()) == ([], b"old")
    assert "c.csv, line 6, column 'utc_time': 'never'" in stderr
    assert run_describe(CHECKINS, "--plot p.doc", status=1)[0] == []
    run_describe("user,poi\n1,2\n", "--plot p.png")
    assert image.read_bytes().startswith(b"\x89PNG")
