"""Tests that corrupt files load or raise `DataError`, and oversized files use bounded memory."""

import gzip
import io
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from btfolio.errors import DataError
from btfolio.feeds import load_prices

TEST_DIRECTORY = Path(__file__).parents[1]
SAMPLES = sorted(TEST_DIRECTORY.glob("cases/*/input/*")) + sorted(
    TEST_DIRECTORY.glob("price_files/*/AAA.*")
)
SAMPLES += [
    TEST_DIRECTORY / "price_files" / name
    for name in ("long.csv", "yfinance_download_by_ticker.csv")
]
INVALID_TOKENS = (
    b'0|-1|1e999|1e-320|inf|"|,|;|\n|\r|\x00|\xff|%|2:1|0:0|99999999999999999999|today|NaT|'
)


def corrupt_content(content, rng):
    tokens = INVALID_TOKENS.split(b"|")
    for _ in range(rng.randint(1, 4)):
        lines = content.split(b"\n")
        row = rng.choice([0, rng.randrange(len(lines))])
        offset = rng.randint(0, len(content))
        separator = max((b",", b";", b"\t"), key=content.count)
        cells = lines[row].split(separator)
        mutation = rng.randrange(7)
        if mutation < 3:
            cells[rng.randrange(len(cells))] = rng.choice(tokens + cells)
        elif mutation == 3:
            rng.shuffle(cells)
        lines[row] = separator.join(cells)
        content = {
            4: content[:offset] + rng.choice(tokens) + content[offset + rng.randrange(9) :],
            5: content[:offset],
            6: b"\n".join(rng.sample(lines, rng.randint(1, len(lines)))),
        }.get(mutation, b"\n".join(lines))
    return content


def is_loaded_or_rejected(path, **options):
    try:
        close = load_prices(path, **options).close.to_numpy()
    except DataError as error:
        return path.name in str(error)
    return bool((np.isnan(close) | ((close > 0) & np.isfinite(close))).all())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: "/".join(path.parts[-3:]))
def test_corrupt_text_file_loads_or_raises_data_error(sample, tmp_path):
    options = {"industries.csv": {"returns": True}, "QRX.txt": {"date_format": "%y%m%d"}}
    for seed in range(25):
        (path := tmp_path / sample.name).write_bytes(
            corrupt_content(sample.read_bytes(), random.Random(seed))
        )
        assert is_loaded_or_rejected(path, **options.get(sample.name, {})), seed


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz", "a.zip"])
def test_corrupt_binary_file_loads_or_raises_data_error(name, tmp_path):
    frame, path = pd.read_csv(TEST_DIRECTORY / "price_files/wide.csv"), tmp_path / name
    write = {"a.xlsx": frame.to_excel, "a.parquet": frame.to_parquet}.get(name, frame.to_csv)
    write(path.with_name("a.csv.zip") if name == "a.zip" else path, index=False)
    original = next(tmp_path.iterdir()).read_bytes()
    for seed in range(25):
        content, rng = bytearray(original), random.Random(seed)
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)
        assert is_loaded_or_rejected(path), seed


MEMORY_LIMITED_SCRIPT = """
import resource, sys
from btfolio.errors import DataError
from btfolio.feeds import load_prices
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
for path in sys.argv[1:]:
    try:
        print(len(load_prices(path)))
    except DataError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit requires Linux")
def test_small_files_with_huge_tables_stay_within_one_gigabyte(tmp_path):
    import openpyxl

    workbook = openpyxl.Workbook()
    for row in [["Date", "A"], ["2024-01-02", 5.5], ["2024-01-03", 5.6]]:
        workbook.active.append(row)
    workbook.active["XFD1048576"] = 7
    workbook.save(tmp_path / "stray.xlsx")
    (tmp_path / "row.csv").write_text("Date,A\n2024-01-02" + ",5.5" * 2_000_000)
    headers = ",".join(f"A{n}" for n in range(5000))
    (tmp_path / "short.csv").write_text(f"Date,{headers}\n" + "2024-01-02,5.5\n" * 50_000)
    rows = b"2024-01-02,5.5\n" * 700_000
    (tmp_path / "bomb.csv.gz").write_bytes(gzip.compress(b"Date,A\n") + gzip.compress(rows) * 90)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", rows * 8)
    (tmp_path / "bomb.zip").write_bytes(buffer.getvalue())
    names = ["stray.xlsx", "row.csv", "short.csv", "bomb.csv.gz", "bomb.zip"]
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *names], cwd=tmp_path, capture_output=True
    )
    row_count_text, *error_lines = process.stdout.decode().splitlines()
    assert row_count_text == "2"
    assert len(error_lines) == 4
    assert all("limit" in line for line in error_lines)
