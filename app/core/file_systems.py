"""Rejecting a SQLite database on a network file system, where its write-ahead log can be corrupted."""

from pathlib import Path

import psutil

from reference.errors import SetupError

NETWORK_FILE_SYSTEMS = frozenset(
    (
        *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afs", "auristorfs", "coda", "ncpfs"),
        *("lustre", "gpfs", "beegfs", "ceph", "ceph-fuse", "glusterfs", "gfs2", "ocfs2", "panfs", "wekafs"),
        *("pvfs2", "sshfs", "s3fs", "gcsfuse", "rclone", "juicefs", "davfs"),
    )
)


def get_file_system_type(path: Path) -> str | None:
    """Return the type of the innermost mount that contains `path`, or None if no mount is listed."""
    try:
        mounts = psutil.disk_partitions(all=True)
    except OSError:
        return None
    resolved_path = path.resolve()
    # Of several mounts at one path, such as autofs and then nfs4, the last is the visible one.
    types = {Path(mount.mountpoint): mount.fstype for mount in mounts}
    return next((types[part] for part in (resolved_path, *resolved_path.parents) if part in types), None)


def require_local_file_system(database_path: Path) -> None:
    file_system_type = get_file_system_type(database_path) or ""
    if file_system_type.removeprefix("fuse.") in NETWORK_FILE_SYSTEMS:
        raise SetupError(
            f"The SQLite database {database_path} is on a network file system ({file_system_type}), where "
            "it can be corrupted. Set KERNELRANK_DATA to a directory on a local disk, and move any existing "
            "data there. If KERNELRANK_DATABASE_URL is set, it must name a local file or PostgreSQL."
        )
