import errno
import itertools
import os
from pathlib import Path

import pandas as pd
import pytest

from btfolio.errors import SettingError
from btfolio.files import atomic_write, check_writable
from btfolio.reports.csv_files import write_csv
from btfolio.research import backtest, compare


def test_interrupted_write_preserves_existing_file(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_atomic_write_creates_directories_and_preserves_links_and_permissions(tmp_path):
    path, link = tmp_path / "a" / "b" / "out.txt", tmp_path / "link"
    with atomic_write(path) as temporary_path:
        temporary_path.write_text("old")
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_write(link) as temporary_path:
        temporary_path.write_text("new")
    assert link.is_symlink()
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o600


def test_check_writable_rejects_invalid_paths_and_creates_nothing(tmp_path):
    check_writable(tmp_path / "new" / "out.html")
    check_writable(tmp_path / "new", is_directory=True)
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(SettingError, match="it is a directory"):
        check_writable(tmp_path)
    with pytest.raises(SettingError, match="not a directory"):
        check_writable(tmp_path / "file", is_directory=True)
    with pytest.raises(SettingError, match="not a directory"):
        check_writable(tmp_path / "file" / "out.html")
    with pytest.raises(SettingError, match="Cannot write"):
        write_csv(pd.DataFrame({"a": [1]}), tmp_path / "file" / "out.csv")


@pytest.mark.parametrize("failing_step", ["write", "replace"])
def test_failed_save_preserves_existing_files(failing_step, tmp_path, monkeypatch):
    backtest("crp", "djia").save(tmp_path)
    (tmp_path / "equity.csv").unlink()
    expected = {path: path.read_bytes() for path in tmp_path.iterdir()}
    owner, name = {"write": (os, "fsync"), "replace": (Path, "replace")}[failing_step]
    original, calls = getattr(owner, name), itertools.count(1)

    def fail_on_last_file(*arguments):
        if next(calls) == {"write": 3, "replace": 4}[failing_step]:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(*arguments)

    monkeypatch.setattr(owner, name, fail_on_last_file)
    with pytest.raises(SettingError, match=r"trades\.csv: No space left"):
        backtest("cwmr", "djia").save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected


def test_failed_report_leaves_no_table_of_its_study(tmp_path, monkeypatch):
    def raise_os_error(*arguments):
        raise SettingError("the page failed")

    monkeypatch.setattr("btfolio.research.study.write_page", raise_os_error)
    with pytest.raises(SettingError, match="the page failed"):
        compare("crp,eg", "djia", out=tmp_path, report=tmp_path / "report.html")
    assert list(tmp_path.iterdir()) == []
