from pathlib import Path

from worker.backends.opencl.server.headers import mirror_headers


def test_only_documented_suffixes_are_mirrored(tmp_path, monkeypatch):
    host_directory, server_directory = tmp_path / "host", tmp_path / "server"
    host_directory.mkdir()
    server_directory.mkdir()
    expected_names = {f"a.{suffix}" for suffix in ("cl", "clh", "h", "hpp", "inc", "def", "txt")}
    for name in (*expected_names, "plugin.so"):
        (host_directory / name).touch()
    monkeypatch.chdir(server_directory)
    mirror_headers(host_directory, Path("kernel.cl"))
    assert {path.name for path in server_directory.iterdir()} == expected_names
