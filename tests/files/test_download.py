import hashlib
import ssl

import pytest
import trustme
from huggingface_hub import constants

from cmc_eval.errors import InputError
from cmc_eval.files.download import Remote, download
from tests.data.builders import noise
from tests.data.file_server import serve

CONTENT = noise(size=(400, 250)).tobytes()
SHA256 = hashlib.sha256(CONTENT).hexdigest()
CUT = 2 * 65536


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 65536)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with serve({"data.bin": CONTENT}) as host:
        yield host


def interrupted(host, remote, folder):
    host.cut_at = CUT
    with pytest.raises(InputError, match="Run again to resume"):
        download(remote, folder)
    assert not (folder / "data.bin").exists()
    host.cut_at = None


def test_a_file_is_fetched_once(host, tmp_path):
    remote = Remote(f"{host.url}/data.bin", SHA256, len(CONTENT))
    assert download(remote, tmp_path).read_bytes() == download(remote, tmp_path).read_bytes() == CONTENT
    assert len(host.requests) == 1


@pytest.mark.parametrize("ranges", [True, False])
def test_an_interrupted_download_resumes_or_starts_again(host, tmp_path, ranges):
    remote = Remote(f"{host.url}/data.bin")
    interrupted(host, remote, tmp_path)
    host.ranges = ranges
    assert download(remote, tmp_path).read_bytes() == CONTENT
    assert host.requests[-1] == ("data.bin", f"bytes={CUT}-")


@pytest.mark.parametrize("draft", [CONTENT[::-1][:CUT], CONTENT + b"more"], ids=["of another file", "too long"])
def test_a_draft_that_cannot_become_the_file_is_dropped(host, tmp_path, draft):
    (tmp_path / ".data.bin.partial").write_bytes(draft)
    with pytest.raises(InputError, match="wrong SHA-256"):
        download(Remote(f"{host.url}/data.bin", SHA256), tmp_path)
    assert download(Remote(f"{host.url}/data.bin", SHA256), tmp_path).read_bytes() == CONTENT


def test_a_whole_draft_is_taken(host, tmp_path):
    (tmp_path / ".data.bin.partial").write_bytes(CONTENT)
    assert download(Remote(f"{host.url}/data.bin", SHA256), tmp_path).read_bytes() == CONTENT


def test_a_wrong_checksum_is_not_kept(host, tmp_path):
    host.files["data.bin"] = CONTENT[::-1]
    with pytest.raises(InputError, match="wrong SHA-256"):
        download(Remote(f"{host.url}/data.bin", SHA256), tmp_path)
    host.files["data.bin"] = CONTENT
    assert download(Remote(f"{host.url}/data.bin", SHA256), tmp_path).read_bytes() == CONTENT


@pytest.mark.parametrize("content_type", ["text/html; charset=utf-8", "application/octet-stream"])
@pytest.mark.parametrize("size", [None, len(CONTENT)])
def test_a_web_page_is_told_from_the_file(host, tmp_path, content_type, size):
    host.files["data.bin"], host.content_type = b"\n<!DOCTYPE html><p>We have moved", content_type
    with pytest.raises(InputError, match="HTML page"):
        download(Remote(f"{host.url}/data.bin", size=size), tmp_path)
    assert not (tmp_path / "data.bin").exists()


def test_a_dead_link(host, tmp_path):
    with pytest.raises(InputError, match=r"404.*data_dir"):
        download(Remote(f"{host.url}/gone.bin"), tmp_path)


def test_offline_mode_asks_nothing(host, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
        download(Remote(f"{host.url}/data.bin"), tmp_path)
    assert host.requests == []


def test_a_host_that_cannot_be_verified_is_trusted_for_a_known_digest_alone(host, tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    with serve({"data.bin": CONTENT}, tls) as unverified:
        url = f"{unverified.url}/data.bin"
        for remote in (Remote(url, SHA256), Remote(url, has_broken_chain=True)):
            with pytest.raises(InputError, match="CERTIFICATE_VERIFY_FAILED"):
                download(remote, tmp_path)
        with pytest.raises(InputError, match="wrong SHA-256"):
            download(Remote(url, "0" * 64, has_broken_chain=True), tmp_path)
        assert download(Remote(url, SHA256, has_broken_chain=True), tmp_path).read_bytes() == CONTENT
