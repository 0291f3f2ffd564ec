"""A simulation of Gradescope's container in a directory."""

import io
import json
import shutil
import subprocess
from zipfile import ZipFile

DUE_AT = "2025-03-14T17:00:00.000000-07:00"
ON_TIME, LATE = "2025-03-14T16:59:00.365935-07:00", "2025-03-15T09:00:00.000000-07:00"
MINIMAL_ENVIRONMENT = {"PATH": "/usr/bin:/bin"}


def build_gradescope_user(email, due=DUE_AT, late_due=None, **extra_fields):
    dates = {"due_date": due, "late_due_date": late_due}
    return {"id": 7, "email": email, "name": "", "assignment": dates, **extra_fields}


class Container:
    def __init__(self, root, zip_content):
        self.root = root
        with ZipFile(io.BytesIO(zip_content)) as archive:
            for entry in archive.infolist():
                archive.extract(entry, root / "source")
                (root / "source" / entry.filename).chmod(entry.external_attr >> 16)
        subprocess.run(["bash", root / "source/setup.sh"], check=True, env=MINIMAL_ENVIRONMENT)
        shutil.copy(root / "source/run_autograder", root)

    def configure(self, **changes):
        path = self.root / "source/config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    def load(self, submission_id, users, files, created_at=ON_TIME, previous=(), late_due=None):
        for name in ("submission", "results"):
            shutil.rmtree(self.root / name, ignore_errors=True)
            (self.root / name).mkdir()
        for name, content in files.items():
            path = self.root / "submission" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        metadata = {
            "id": submission_id,
            "created_at": created_at,
            "assignment": {"due_date": DUE_AT, "late_due_date": late_due, "total_points": "95.0"},
            "users": users,
            "previous_submissions": list(previous),
        }
        (self.root / "submission_metadata.json").write_text(json.dumps(metadata))
        return self

    def start(self):
        return subprocess.Popen(
            ["./run_autograder"], cwd=self.root, env=MINIMAL_ENVIRONMENT, stdout=subprocess.PIPE
        )

    def read_results(self, process=None):
        process = process or self.start()
        assert b"kr_" not in process.communicate()[0]
        assert process.returncode == 0
        return json.loads((self.root / "results/results.json").read_text())

    def run_without_score(self, process=None):
        """Assert that the run fails and leaves no results.json. Return its standard output."""
        process = process or self.start()
        output = process.communicate()[0].decode()
        assert [path.read_text() for path in (self.root / "results").iterdir()] == []
        assert process.returncode == 1
        assert "kr_" not in output
        return output
