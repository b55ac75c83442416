import os

import pytest

from warplab.atomic_write import write_whole


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fail(_):
        raise OSError("the disk is full")

    write_whole(path := tmp_path / "work.json", b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        write_whole(path, b"new")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"work.json": b"old"}


def test_a_link_left_at_the_drafts_name_is_not_followed(tmp_path):
    (other := tmp_path / "other").write_text("mine")
    (tmp_path / ".work.json.partial").symlink_to(other)
    write_whole(tmp_path / "work.json", b"new")
    assert (other.read_text(), (tmp_path / "work.json").read_text()) == ("mine", "new")


def test_two_writers_of_a_caches_entry_do_not_disturb_each_other(tmp_path, monkeypatch):
    def after_another_writer(draft, path):
        monkeypatch.undo()
        write_whole(path, b"other", is_cache=True)
        draft.replace(path)

    monkeypatch.setattr(type(tmp_path), "replace", after_another_writer)
    write_whole(path := tmp_path / "entry", b"mine", is_cache=True)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"entry": b"mine"}
    assert path.stat().st_mode & 0o077 == 0
