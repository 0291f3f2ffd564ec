"""Upload-to-result time and submissions a minute of a real `kernelrank serve`, on its best device.

python -m benchmarks.throughput PATH [--singles 8] [--rush 24] [--assignment DIRECTORY]

DIRECTORY is a copy of conv2d, such as one with a small workload for a long burst on a CPU.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import httpx2
import psutil
import typer

from reference.directories import read_solutions
from reference.sources import read_sources
from reference.spec import load_spec

KERNELRANK = [sys.executable, "-m", "cli"]
SPEC = load_spec("conv2d")
STUDENT = "student1@example.edu"


def measure_throughput(
    client: httpx2.Client, server: psutil.Process, path: Path, singles: int, rush: int, solution_count: int
) -> None:
    sources, versions = read_sources(SPEC, path), itertools.count()

    def upload_sources() -> int:
        """Upload with a unique comment, because identical sources would not be graded again."""
        files = [
            ("files", (name, content + b"\n// %d" % next(versions))) for name, content in sources.items()
        ]
        author = {"student": STUDENT}  # sent as staff, who have no rate limit
        response = client.post("/assignments/conv2d/submissions", files=files, data=author)
        return int(response.raise_for_status().json()["id"])

    def wait_for_result(submission_id: int) -> Any:
        result = client.get(f"/submissions/{submission_id}", params={"wait": 600}).json()["result"]
        assert result["verdict"] == "correct", result["message"]
        return result

    while len(client.get("/assignments/conv2d").json()["solutions"]) < solution_count:
        time.sleep(0.5)
    latencies_s, sequential_results = [], []
    for _ in range(singles):
        started = time.perf_counter()
        sequential_results.append(wait_for_result(upload_sources()))
        latencies_s.append(time.perf_counter() - started)
    print(sequential_results[0]["device"])
    print(f"upload to result: median {statistics.median(latencies_s):.2f} s, max {max(latencies_s):.2f} s")

    started = time.perf_counter()
    queued_results, resident_mb = [], []
    for submission_id in [upload_sources() for _ in range(rush)]:
        queued_results.append(wait_for_result(submission_id))
        resident_mb.append(server.memory_info().rss >> 20)
    print(f"{rush} at once: {60 * rush / (time.perf_counter() - started):.1f} a minute")
    quarters = (resident_mb[rush * n // 4 : rush * (n + 1) // 4] for n in range(4))
    # A result comes before its arrays are freed, so some samples hold those too.
    print(f"the service's resident MB, minimum of each quarter: {[min(q) for q in quarters if q]}")
    for label, results in (("alone", sequential_results), ("queued", queued_results)):
        times = [result["time_ms"] for result in results]
        repeated = sum(len(result["discarded_ms"]) for result in results)
        print(f"ranked times {label}: {min(times):.4f} to {max(times):.4f} ms, {repeated} samples repeated")


def main(path: Path, singles: int = 8, rush: int = 24, assignment: str = "conv2d") -> None:
    solution_count = len(read_solutions(load_spec(assignment)))
    with tempfile.TemporaryDirectory() as data:
        environment = os.environ | {"KERNELRANK_DATA": data, "KERNELRANK_ASSIGNMENTS": assignment}
        for user_arguments in ([STUDENT], ["staff1@example.edu", "--role", "staff"]):
            output = subprocess.check_output(
                [*KERNELRANK, "user", "add", *user_arguments, "--json"], env=environment
            )
        headers = {"Authorization": f"Bearer {json.loads(output)['token']}"}
        command = [*KERNELRANK, "serve", "--port", "0"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
            try:
                base_url = next(
                    line.split()[3] for line in server.stdout or () if line.startswith("kernelrank is at")
                )
                with httpx2.Client(
                    base_url=f"{base_url}/api/v1", headers=headers, timeout=None, trust_env=False
                ) as client:
                    measure_throughput(
                        client, psutil.Process(server.pid), path, singles, rush, solution_count
                    )
            finally:
                server.terminate()
                server.communicate()


if __name__ == "__main__":
    typer.run(main)
