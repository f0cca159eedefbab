import gzip
import hashlib
import io
import zipfile
from dataclasses import replace

import pytest

from lbsn_pyg import InputError, read
from lbsn_pyg.datasets import locate
from lbsn_pyg.datasets.catalog import CATALOG, find_catalog_name
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.formats import detect_format

FILE_NAME = "dataset_connected_NYC.mat"


@pytest.fixture
def raw_directory(tmp_path):
    return tmp_path / "cache" / "nyc" / "raw"


def test_named_dataset_is_downloaded_once(server, raw_directory):
    assert locate("nyc") == locate("NYC") == raw_directory
    assert server.requests == [f"/{FILE_NAME}"]
    assert read(raw_directory).checkins["poi"].tolist() == [30, 900, 900, 31]


def test_existing_path_takes_precedence_over_a_dataset_name(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nyc").touch()
    assert locate("nyc").resolve() == tmp_path / "nyc"
    assert not server.requests


@pytest.mark.parametrize("source", ["checkins.cvs", ""])
def test_unknown_source_error_lists_the_dataset_names(server, source):
    with pytest.raises(InputError, match=r"neither a file.*nyc, jakarta"):
        locate(source)


def test_checksum_mismatch_leaves_no_file(server, raw_directory):
    server.files[f"/{FILE_NAME}"] += b"!"
    with pytest.raises(InputError, match="wrong checksum"):
        locate("nyc")
    assert not list(raw_directory.iterdir())


def test_truncated_download_without_a_checksum_leaves_no_file(server, raw_directory):
    CATALOG["nyc"] = [replace(CATALOG["nyc"][0], checksum=None)]
    server.truncates_responses = True
    with pytest.raises(InputError, match="download failed"):
        locate("nyc")
    assert not list(raw_directory.iterdir())
    server.truncates_responses = False
    assert [path.name for path in locate("nyc").iterdir()] == [FILE_NAME]


@pytest.mark.parametrize("is_offline", [True, False])
def test_download_error_gives_working_manual_instructions(
    server, raw_directory, lbsn2vec_bytes, is_offline
):
    server.files.clear()
    if is_offline:
        server.shutdown()
        server.server_close()
    with pytest.raises(InputError) as error:
        locate("nyc")
    assert (
        f"Download {CATALOG['nyc'][0].url} yourself and put it at {raw_directory / FILE_NAME}"
        in str(error.value)
    )
    (raw_directory / FILE_NAME).write_bytes(lbsn2vec_bytes)
    assert read(locate("nyc")).num_pois == 3


def test_existing_file_with_wrong_checksum_is_neither_used_nor_replaced(server, raw_directory):
    raw_directory.mkdir(parents=True)
    (raw_directory / FILE_NAME).write_bytes(b"other content")
    with pytest.raises(InputError, match="not the published file"):
        locate("nyc")
    assert (raw_directory / FILE_NAME).read_bytes() == b"other content"


def test_dataset_with_several_files_and_md5_checksums(server):
    files = {
        "loc-gowalla_totalCheckins.txt.gz": b"0\t2010-10-19T23:55:27Z\t30.25\t-97.75\t7\n",
        "loc-gowalla_edges.txt.gz": b"0\t1\n",
    }
    compressed = {name: gzip.compress(content) for name, content in files.items()}
    CATALOG["gowalla"] = [
        server.add_file(name, content, checksum=f"md5:{hashlib.md5(content).hexdigest()}")
        for name, content in compressed.items()
    ]
    assert repr(read(locate("gowalla"))) == "LBSN(users=2, pois=1, checkins=1, friendships=1)"


def test_one_member_is_extracted_from_an_archive(server):
    row = "{}\tv\tc\tBar\t35.7\t139.7\t540\tTue Apr 03 02:00:09 +0000 2012\n"
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        for user, city in enumerate(["NYC", "TKY"]):
            files.writestr(f"all/dataset_TSMC2014_{city}.txt", row.format(user))
    for name, member in [("tsmc2014-tokyo", "all/dataset_TSMC2014_TKY.txt"), ("tsmc2014-nyc", "x")]:
        CATALOG[name] = [server.add_file("all.zip", archive.getvalue(), member=member)]
    assert read(locate("tsmc2014-tky")).checkins["user"].tolist() == [1]
    with pytest.raises(InputError, match="damaged or lacks x"):
        locate("tsmc2014-nyc")


@pytest.mark.parametrize("name", CATALOG)
def test_catalog_files_match_a_public_format(tmp_path, name):
    paths = {tmp_path / (d.member or d.url).rpartition("/")[2] for d in CATALOG[name]}
    for path in paths:
        path.write_text("0 1\n")
    format = detect_format(InputFile(tmp_path), None)
    assert {path for part in format.files for path in format.find_files(tmp_path, part)} == paths
    assert find_catalog_name(name.upper().replace("-", "_")) == name


@pytest.mark.parametrize("name", ["nyc", "jakarta", "foursquare-ca", "gowalla-5628"])
def test_checksums_match_the_real_files(real_data, name):
    for download in CATALOG[name]:
        (path,) = real_data.glob(f"*/{download.file_name}")
        assert hashlib.sha256(path.read_bytes()).hexdigest() == download.checksum
