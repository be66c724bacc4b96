"""Which folders an export may write to, and what a failed write leaves there."""

import errno
import shutil

import pytest

import batchcredal
from batchcredal.model.directory import check_destination, read_model, save_model
from batchcredal.storage.atomic import written_aside


@pytest.fixture
def folder(template, tmp_path):
    return shutil.copytree(template.folder / "model", tmp_path / "model")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("text", ['{"model_id": "mine", "file": "model.onnx"}', '["model_id", "model.onnx"]', "\xff"])
def test_another_programs_manifest_is_not_replaced(folder, text):
    (folder / "manifest.json").write_text(text, encoding="latin-1")
    with pytest.raises(batchcredal.UsageError, match=r"manifest\.json that is not from an earlier export"):
        check_destination(folder)


def test_a_model_whose_manifest_was_cut_short_can_be_exported_again(folder):
    model = read_model(folder)
    before = contents(folder)
    (folder / "manifest.json").write_bytes(before["manifest.json"][:-50])
    check_destination(folder)
    save_model(folder, model.manifest, model.graphs)
    assert contents(folder) == before


def test_a_full_disk_leaves_the_earlier_model_whole(folder, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(folder)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save_model(folder, read_model(folder).manifest, {"members-1.onnx": b"new"})
    assert contents(folder) == before


def test_a_draft_starts_afresh_and_is_dropped_if_its_writer_fails(tmp_path):
    (tmp_path / "file").write_text("old")
    (tmp_path / "file.part").write_text("left by a kill")
    with pytest.raises(ZeroDivisionError), written_aside(tmp_path / "file") as draft:
        assert not draft.exists()
        draft.write_text("new")
        raise ZeroDivisionError
    assert contents(tmp_path) == {"file": b"old"}
