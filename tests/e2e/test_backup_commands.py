import stat
import subprocess

from tests.support.installation import KERNELRANK


def test_a_backup_is_private_and_never_replaces_a_file(installation):
    installation.add_user("student1@example.edu")
    path = installation.directory / "term 1.backup.gz"
    made = installation.run("backup", path)
    assert "accounts: 1," in made.stderr
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    content = path.read_bytes()
    refusals = {
        "exists already": installation.run("backup", path),
        "no directory": installation.run("backup", "absent/file"),
        "no course": installation.run("backup", "other", KERNELRANK_DATA="elsewhere"),
        "not empty": installation.run("restore", path),
        "No such file": installation.run("restore", "absent"),
    }
    for words, refusal in refusals.items():
        assert (refusal.returncode, words in refusal.stderr) == (2, True), refusal.stderr
    assert path.read_bytes() == content
    assert [file for file in installation.directory.iterdir() if file.is_file()] == [path]


def test_a_pipe_moves_a_course_to_postgresql(installation, postgres):
    installation.add_user("student1@example.edu")
    target = {"KERNELRANK_DATABASE_URL": postgres.create_database()}
    backup = subprocess.check_output([KERNELRANK, "backup", "-"], env=installation.environment)
    report = subprocess.check_output(
        [KERNELRANK, "restore", "-"], input=backup, env=installation.environment | target
    )
    assert postgres.password.encode() not in report
    assert installation.run("user", "link", "student1@example.edu", **target).returncode == 0
    assert installation.run("user", "add", "student2@example.edu", **target).returncode == 0
