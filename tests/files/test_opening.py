import bz2
import gzip
import io
import lzma
import sys
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

from fastmine import read_table
from tests.files.samples import CLEAN, EXPECTED


def test_compressed_and_other_encodings(read):
    pd.testing.assert_frame_equal(read(gzip.compress(CLEAN.encode()), "TABLE.CSV.GZ"), EXPECTED)
    for encoding in ("cp1252", "gbk", "utf-16-le", "utf-16-be", "utf-32"):
        pd.testing.assert_frame_equal(read(CLEAN.encode(encoding), encoding=encoding), EXPECTED)
        with pytest.raises(ValueError, match="encoding="):
            read(CLEAN.encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_states_the_encoding(read, encoding):
    for options in ({}, {"encoding": "cp1252"}):
        pd.testing.assert_frame_equal(read(("\ufeff" + CLEAN).encode(encoding), **options), EXPECTED)


def test_a_url_is_refused_by_name():
    with pytest.raises(ValueError, match=r"s3://bucket/table\.csv is a URL"):
        read_table("s3://bucket/table.csv")


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


PACKERS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": lambda content: zipped(table=content),
}


@pytest.mark.parametrize("packer", PACKERS)
def test_each_format_comes_compressed_from_standard_input(read, monkeypatch, packer):
    EXPECTED.to_excel(workbook := io.BytesIO(), index=False)
    for content in (CLEAN.encode(), EXPECTED.to_parquet(), workbook.getvalue()):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PACKERS[packer](content))))
        pd.testing.assert_frame_equal(read_table("-"), EXPECTED)
    assert read(PACKERS[packer](b"@relation r\n@attribute a real\n@data\n1\n"))["a"].tolist() == [1]
    if packer != "plain":
        with pytest.raises(ValueError, match=r"damaged|cannot be unpacked"):
            read(PACKERS[packer]("\n".join(["a", *map(str, range(50_000))]).encode())[:-30])


def test_an_archive_of_several_files_is_refused(read):
    with pytest.raises(ValueError, match="holds 2 files"):
        read(zipped(a=CLEAN, b=CLEAN))
