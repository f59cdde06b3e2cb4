import pytest

from cmc_eval import InputError
from cmc_eval.files.text import decode_text, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    "text", ["1\n", "é\n", "café;Größe\r\n0,5;0,25\r\n", "a.jpg,“5 €”\n", "0.5,1\n" * 2000 + "ñ"], ids=len
)
def test_every_encoding_gives_the_same_text(text, encoding):
    assert decode_text(text.encode(encoding), "file") == text


def test_a_guess_is_announced(caplog):
    decode_text("é".encode("cp1252"), "labels.csv")
    assert "labels.csv is not UTF-8" in caplog.text


@pytest.mark.parametrize("data", [b"\x00\x00\x00\x01", b"\x81\x8d\x90", b"\xff\xfea"])
def test_other_bytes_are_refused(data):
    with pytest.raises(InputError, match=r"x\.csv is not text"):
        decode_text(data, "x.csv")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_text(tmp_path / "absent.csv")
