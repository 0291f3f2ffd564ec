from tests.support.assignments import read_solution
from tests.support.container import Container, build_gradescope_user
from tests.support.installation import API


def test_the_zip_has_a_submission_judged(installation, tmp_path):
    with installation.start_server() as server:
        staff = server.client(installation.add_user("staff1@example.edu", "--role", "staff")["token"])
        container = Container(tmp_path / "autograder", staff.post(f"{API}/gradescope/zip").content)
        results = container.load(
            1, [build_gradescope_user("student1@example.edu")], read_solution()
        ).read_results()
        [entry] = staff.get(f"{API}/leaderboard").json()["entries"]
    assert {test["status"] for test in results["tests"]} == {"passed"}
    assert results["leaderboard"][0]["value"] == entry["time_ms"]
