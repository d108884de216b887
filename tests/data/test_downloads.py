"""`rcnn download`, against a server on loopback."""

import hashlib
import io
import random
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import filelock
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from classic_rcnn.cli.downloading import download
from classic_rcnn.data import archives, downloads
from classic_rcnn.data.checks import summarise
from classic_rcnn.data.loading import read_collection
from classic_rcnn.errors import RcnnError

PUBLISHED = dict(downloads.DATA_SETS)
TRAINVAL, TEST = (archive.name for archive in PUBLISHED["voc2007"])
BCCD = PUBLISHED["bccd"][0].name
XML = b"<annotation><object><name>cat</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>6</xmax><ymax>6</ymax></bndbox>"


def voc_files(top, split):
    image = io.BytesIO()
    Image.new("RGB", (8, 8)).save(image, "JPEG")
    return {
        f"{top}/Annotations/{split}1.xml": XML + b"</object></annotation>",
        f"{top}/JPEGImages/{split}1.jpg": image.getvalue(),
        f"{top}/SegmentationClass/{split}1.png": random.Random(0).randbytes(20_000),
        f"{top}/ImageSets/Main/{split}.txt": f"{split}1\n".encode(),
        f"{top}/ImageSets/Main/train_{split}.txt": f"{split}1 -1\n".encode(),  # VOC has a class called train
        f"{top}/ImageSets/Layout/{split}.txt": b"other 1\n",
    }


def tar_of(members, mode="w"):
    """A member is a file's content, or the type of a link or a device, in a tuple."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                info.type, info.linkname, content = content[0], "../../../outside", b""
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


BCCD_FILES = voc_files("BCCD_Dataset-x/BCCD", "train") | {
    "BCCD_Dataset-x/test.csv": b"filename,cell_type,xmin,xmax,ymin,ymax\n",
    "BCCD_Dataset-x/example.jpg": b"",
}
ARCHIVES = {
    TRAINVAL: tar_of(voc_files("VOCdevkit/VOC2007", "trainval")),
    TEST: tar_of(voc_files("VOCdevkit/VOC2007", "test")),
    PUBLISHED["voc2012"][0].name: tar_of(voc_files("VOCdevkit/VOC2012", "val")),
    BCCD: tar_of(BCCD_FILES, "w:gz"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, start = self.server, int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        content = server.files.get(self.path[1:])
        start *= server.ranges
        if content is None or start >= len(content):
            self.send_error(404 if content is None else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start:][: server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *_):
        pass


def point_at(monkeypatch, port):
    def local(archive):
        md5 = archive.md5 and hashlib.md5(ARCHIVES[archive.name]).hexdigest()
        return archive._replace(url=f"http://127.0.0.1:{port}/{archive.name}", md5=md5)

    monkeypatch.setattr(downloads, "DATA_SETS", {name: list(map(local, own)) for name, own in PUBLISHED.items()})


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Serves ``files``, notes where requests start, and ends a response after each of ``cuts`` bytes."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.starts, server.cuts, server.ranges = dict(ARCHIVES), [], [], True
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(downloads, "_CHUNK", 1000)
        point_at(monkeypatch, server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def out(tmp_path):
    (tmp_path / "my sets").mkdir()
    return tmp_path / "my sets"


@pytest.fixture
def fetch(out):
    app = typer.Typer()
    app.command()(download)
    return lambda name: CliRunner().invoke(app, [name, "--out", str(out)], catch_exceptions=False).stdout


def splits_in(folder):
    summary = summarise(read_collection(folder))
    assert (summary["problems"], summary["notes"]) == ([], [])
    return list(summary["splits"])


@pytest.mark.parametrize(
    ("name", "splits"), [("voc2007", ["trainval", "test"]), ("voc2012", ["val"]), ("bccd", ["train"])]
)
def test_a_download_can_be_read_and_is_made_once(fetch, server, out, name, splits):
    printed = fetch(name)
    assert f'rcnn train "{out / name}" ' in printed
    assert splits_in(out / name) == splits
    assert [path.name for path in out.iterdir()] == [name]
    assert fetch(name) == printed and len(server.starts) == len(splits)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_download_goes_on(fetch, server, out, ranges):
    server.ranges, server.cuts = ranges, [3000]
    fetch("voc2012")
    assert server.starts == [0, 3000] and splits_in(out / "voc2012") == ["val"]


def test_a_later_run_goes_on_where_the_last_gave_up(fetch, server, out):
    server.cuts = [None, 3000, 0]
    with pytest.raises(RcnnError, match=f"cannot download {TEST}.*connection broke"):
        fetch("voc2007")
    assert not (out / "voc2007").exists()
    fetch("voc2007")
    assert server.starts == [0, 0, 3000, 3000] and splits_in(out / "voc2007") == ["trainval", "test"]


def test_what_a_killed_run_left_is_finished(fetch, server, out):
    (out / ".partial-bccd/unpacked").mkdir(parents=True)
    (out / ".partial-bccd/unpacked/half.jpg").touch()
    (out / f".partial-bccd/{BCCD}.part").write_bytes(ARCHIVES[BCCD])
    fetch("bccd")
    assert server.starts == [len(ARCHIVES[BCCD])] and splits_in(out / "bccd") == ["train"]


@pytest.mark.parametrize(
    ("name", "file", "content", "cause"),
    [
        ("voc2007", TEST, ARCHIVES[TEST][:-1] + b"x", "MD5 checksum"),
        ("voc2007", TEST, None, "answered 404"),
        ("bccd", BCCD, ARCHIVES[BCCD][:-8] + bytes(8), "damaged"),
        ("bccd", BCCD, ARCHIVES[BCCD][:5000], "cut short"),
        ("bccd", BCCD, b"<html>Sign in to this network</html>", "not a tar archive"),
        ("bccd", BCCD, tar_of({"a/b/c": b""}), "no folder BCCD"),
    ],
    ids=["checksum", "gone", "crc", "short", "portal", "layout"],
)
def test_a_bad_download_is_not_kept(fetch, server, out, name, file, content, cause):
    server.files[file] = content
    with pytest.raises(RcnnError, match=cause):
        fetch(name)
    assert not (out / name).exists()
    server.files = ARCHIVES
    fetch(name)
    assert splits_in(out / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x/BCCD/../../../outside", b"!"),
        ("{tmp}/outside", b"!"),
        ("x/BCCD/..\\..\\..\\outside", b"!"),
        ("x/BCCD/C:outside", b"!"),
        *(("x/BCCD/a", (kind,)) for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE, tarfile.FIFOTYPE)),
    ],
)
def test_a_hostile_archive_writes_nothing(fetch, server, tmp_path, name, content):
    server.files[BCCD] = tar_of(BCCD_FILES | {name.format(tmp=tmp_path): content})
    with pytest.raises(RcnnError, match="a link, a device or a path out of its folder"):
        fetch("bccd")
    assert {path.name for path in tmp_path.rglob("*")} <= {"my sets", ".partial-bccd", "lock"}


def test_an_archive_may_not_unpack_without_end(fetch, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 10_000)
    with pytest.raises(RcnnError, match="past the limit"):
        fetch("bccd")


def test_with_no_network_it_says_what_to_fetch_and_then_takes_it(fetch, out, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    point_at(monkeypatch, port)
    with pytest.raises(RcnnError, match="cannot be reached") as refusal:
        fetch("voc2007")
    for name in (TRAINVAL, TEST):
        assert f"http://127.0.0.1:{port}/{name}\n    as {out / name}" in str(refusal.value)
        (out / name).write_bytes(ARCHIVES[name])
    fetch("voc2007")
    assert splits_in(out / "voc2007") == ["trainval", "test"]
    assert (out / TEST).read_bytes() == ARCHIVES[TEST]


@pytest.mark.parametrize(("mine", "cause"), [("bccd/a.txt", "--out"), ("bccd", "--out"), (BCCD, "remove")])
def test_the_users_files_are_left_alone(fetch, server, out, mine, cause):
    (out / mine).parent.mkdir(exist_ok=True)
    (out / mine).write_text("mine")
    with pytest.raises(RcnnError, match=cause):
        fetch("bccd")
    assert (out / mine).read_text() == "mine" and server.starts == []


def test_two_runs_do_not_share_a_download(fetch, out):
    (out / ".partial-bccd").mkdir()
    with filelock.FileLock(out / ".partial-bccd/lock"), pytest.raises(RcnnError, match="another run"):
        fetch("bccd")


def test_an_unknown_name_lists_the_known(fetch):
    with pytest.raises(RcnnError, match="voc2007, voc2012, bccd"):
        fetch("coco")
