import re
import signal
from collections import Counter

from tests.support.installation import API, wait_until


def test_the_demo_grades_its_samples_and_leaves_nothing(installation, small_assignment, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    real = tmp_path / "real.sqlite3"
    settings = {"TMPDIR": str(scratch), "KERNELRANK_DATABASE_URL": f"sqlite:///{real}"}
    with installation.start_server("--assignment", small_assignment, command="demo", **settings) as server:
        email, password = re.search(r"as a student: (\S+), password (\S+)", server.log).groups()
        visitor = server.client()
        wait_until(lambda: not visitor.get(f"{API}/leaderboard").json()["provisional"])
        names = {entry["name"] for entry in visitor.get(f"{API}/leaderboard").json()["entries"]}
        assert names == {"Sample student 1", "Sample student 2"}

        visitor.post("/sign-in", data={"identifier": email, "password": password})
        history = visitor.get("/assignments/conv2d/submissions").text
        verdicts = Counter(re.findall(r'class="badge (?:good|bad)">([^<]+)<', history))
        assert verdicts == {"Compile error": 1, "Wrong answer": 2, "Crashed": 1, "Correct": 1}

        assert server.stop(signal.SIGINT) == 0
    assert "Traceback" not in server.log
    assert not list(scratch.glob("kernelrank-demo-*"))
    assert not real.exists()
    assert not (installation.data / "kernelrank.sqlite3").exists()
