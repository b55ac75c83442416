"""A lab's last save reaches Drive, and the learner keeps the mount."""

import json
import os
from pathlib import Path

import pytest

import warplab as wl
from support.colab_stand_in import LateDrive
from warplab.course.progress import drive as uploading
from warplab.course.progress import saving


@pytest.fixture
def drive(tmp_path, monkeypatch):
    (content := tmp_path / "content").mkdir()
    monkeypatch.delenv("WARPLAB_PROGRESS", raising=False)
    monkeypatch.setattr(saving, "_notebook_folder", lambda: content)
    monkeypatch.setattr(saving, "_is_stopped", False)
    monkeypatch.setattr(uploading, "PROCESSES", str(os.getpid()))
    drive = LateDrive(monkeypatch, content / "drive", tmp_path / "cloud")
    assert wl.check("tiling.loads", lambda tile: 2 / tile)
    return drive


def in_the_cloud(drive):
    file = drive.cloud / "MyDrive/warplab/warplab-progress.json"
    return json.loads(file.read_text())["exercises"] if file.exists() else {}


@pytest.mark.parametrize("finish", [lambda: wl.summary("09"), wl.progress])
def test_it_is_uploaded_once_and_the_mount_and_working_folder_return(drive, finish, monkeypatch):
    monkeypatch.chdir(own := drive.mountpoint / "MyDrive")
    Path("notes.txt").write_text("mine")
    assert in_the_cloud(drive) == {}
    finish(), finish()
    assert in_the_cloud(drive) == {"tiling.loads": "passed"} and drive.calls == ["flush", "mount"]
    assert Path.cwd() == own and Path("notes.txt").read_text() == "mine"


def test_an_open_file_keeps_drive_mounted(drive, capsys):
    with open(drive.mountpoint / "MyDrive/log.txt", "w"):
        wl.summary("09")
    assert drive.calls == [] and "log.txt is open" in capsys.readouterr().out
    wl.progress()
    assert in_the_cloud(drive)


def test_a_failed_upload_is_not_called_done_and_is_tried_again(drive, capsys):
    drive.failures["flush"] = ValueError("flush_and_unmount failed")
    wl.summary("09")
    said = capsys.readouterr().out
    assert "did not finish" in said and "is in Drive" not in said and drive.calls == ["flush"]
    drive.failures.clear()
    wl.summary("09")
    assert in_the_cloud(drive)


def test_drive_is_mounted_again_after_an_interrupt(drive):
    drive.failures["after flush"] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        wl.summary("09")
    assert (drive.mountpoint / "MyDrive").is_dir()


def test_if_it_cannot_be_mounted_again_later_passes_are_carried_over(drive, capsys):
    drive.failures["mount"] = RuntimeError("credential propagation was unsuccessful")
    wl.summary("09")
    assert "Drive is not connected now" in capsys.readouterr().out
    assert wl.check(
        "tensor.flops_per_byte", lambda rows, columns: rows * columns / (rows + columns)
    )
    assert not drive.mountpoint.exists()
    drive.failures.clear()
    drive.mount(drive.mountpoint)
    wl.progress()
    assert set(in_the_cloud(drive)) == {"tiling.loads", "tensor.flops_per_byte"}
