import pytest

from cmc_eval import InputError
from cmc_eval.files.text import read_text

TEXTS = ["0,1\n1,0\n2,2\n", "cat\ncafé\n", "café;Größe\r\n0,5;0,25\r\n", "a.jpg,“5 €”\n", "0.5,1\n" * 100_000 + "ñ"]


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "x.csv").write_bytes(data)
        return read_text(tmp_path / "x.csv")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("text", TEXTS, ids=len)
def test_every_encoding_gives_the_same_text(read, text, encoding):
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ["", "1", "é\n", "猫\n犬\n", "кот", "a\x1b[2J\n", "🐈", "x\n" * 200_000 + "猫"], ids=len
)
def test_unicode_is_never_taken_for_another_encoding(read, text, encoding):
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize("data", [b"\x00\x00\x00\x01", b"\x81\x8d\x90", b"\xff\xfea"])
def test_other_bytes_are_refused(read, data):
    with pytest.raises(InputError, match=r"x\.csv is not text"):
        read(data)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_text(tmp_path / "absent.csv")
