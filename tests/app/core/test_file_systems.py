"""SQLite on a network file system. psutil reads a mount table that the test writes."""

import io

import pytest

from app.core.settings import Settings
from cli.bootstrap import open_database
from migrations.backup import back_up
from reference.errors import SetupError
from tests.support.servers import create_engine_from_url


@pytest.fixture
def set_mounts(tmp_path, monkeypatch):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "my home/data").mkdir(parents=True)
    monkeypatch.setattr("psutil.PROCFS_PATH", str(tmp_path / "proc"))

    def write_mount_table(*mounts):
        lines = [f"source {tmp_path}/{path.replace(' ', r'\040')} {kind} rw 0 0\n" for path, kind in mounts]
        (tmp_path / "proc/self/mounts").write_text("".join(["/dev/vda / ext4 rw 0 0\n", *lines]))

    return write_mount_table


@pytest.mark.parametrize("file_system_type", ["nfs", "nfs4", "cifs", "afs", "lustre", "fuse.sshfs"])
def test_sqlite_on_a_network_file_system_is_refused(set_mounts, tmp_path, file_system_type):
    set_mounts(("my home", "autofs"), ("my home", file_system_type))
    (tmp_path / "link").symlink_to(tmp_path / "my home/data")
    url = f"sqlite:///{tmp_path}/link/course.db"
    for database_url, data_directory in (None, tmp_path / "my home/data"), (url, tmp_path):
        with pytest.raises(SetupError, match=rf"\({file_system_type}\).*Set KERNELRANK_DATA to"):
            open_database(Settings(database_url=database_url), data_directory)


@pytest.mark.parametrize("mounts", [[("my home", "nfs4"), ("my home/data", "xfs")], [("my", "nfs4")]])
def test_a_local_directory_near_a_network_mount_is_accepted(set_mounts, tmp_path, mounts):
    set_mounts(*mounts)
    open_database(Settings(database_url=None), tmp_path / "my home/data")
    assert (tmp_path / "my home/data/kernelrank.sqlite3").stat().st_size > 0


def test_postgresql_accepts_a_data_directory_on_nfs(set_mounts, tmp_path, postgres):
    set_mounts(("my home", "nfs4"))
    engine = open_database(Settings(database_url=postgres.create_database()), tmp_path / "my home/data")
    assert back_up(engine, io.BytesIO())["users"] == 0
    engine.dispose()


def test_an_existing_database_on_nfs_can_be_backed_up(set_mounts, tmp_path):
    set_mounts()
    open_database(Settings(database_url=None), tmp_path / "my home/data")
    set_mounts(("my home", "nfs4"))
    engine = create_engine_from_url(None, tmp_path / "my home/data")
    assert back_up(engine, io.BytesIO())["users"] == 0
    engine.dispose()
