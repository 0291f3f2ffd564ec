"""Memory and latency of a web process during stalled uploads: python -m benchmarks.stalled_uploads

Each scenario starts its own site on loopback. Every client sends all but the last byte of an upload.
"""

import asyncio
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from app.features.accounts.credentials import create_api_token
from app.features.accounts.people import add_person
from app.models.accounts import Role
from app.server import raise_open_file_limit
from benchmarks.seed_data import SPEC, create_context
from migrations.apply import migrate

CLIENT_COUNT = 300
PROBE_COUNT = 50
PROBE_INTERVAL_S = 0.1
SEND_TIMEOUT_S = 60
UPLOAD_PATH = f"/api/v1/assignments/{SPEC.slug}/submissions"
# Starlette keeps each file under 1 MiB in memory, so four such files are the worst case for 4 MB.
PART = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a.o"\r\n\r\n' + bytes(10**6) + b"\r\n"
BODY = 4 * PART + b"--x--\r\n"


def create_tokens(data_directory: Path, token_count: int) -> list[str]:
    context = create_context(None, data_directory)
    migrate(context.engine, data_directory)
    with context.open_session() as db, db.begin():
        users = [add_person(db, f"student{index}@example.edu", Role.STUDENT) for index in range(token_count)]
        tokens = [create_api_token(db, user, "benchmark") for user in users]
    context.engine.dispose()
    return tokens


@contextmanager
def run_site(data_directory: Path) -> Iterator[tuple[int, int]]:
    """Yield the process ID and the port of a new web process."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KERNELRANK_")}
    environment |= {"KERNELRANK_DATA": str(data_directory), "KERNELRANK_LOG_LEVEL": "error"}
    command = [sys.executable, "-m", "cli", "web", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            matches = (re.search(r"is at \S+:(\d+)", line) for line in server.stdout or ())
            yield server.pid, int(next(filter(None, matches))[1])
        finally:
            server.kill()


def read_peak_memory_mb(process_id: int) -> float:
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def send_probes(port: int, token: str, sending: Sequence[None]) -> list[tuple[float, bool]]:
    """Return the duration in ms and the success of ordinary requests, of which every tenth is an upload.

    Send PROBE_COUNT requests after `sending`, which has one item per client that still sends, is empty.
    """
    samples: list[tuple[float, bool]] = []
    remaining_count = PROBE_COUNT
    headers = {"Authorization": f"Bearer {token}"}
    with httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False) as client:
        while remaining_count:
            started_at = time.perf_counter()
            try:
                if len(samples) % 10 == 0:
                    files = [("files", (name, f"// {started_at}")) for name in SPEC.files.names]
                    succeeded = client.post(UPLOAD_PATH, files=files).is_success
                else:
                    succeeded = client.get("/api/v1/me").is_success
            except httpx2.TransportError:
                succeeded = False
            samples.append((1000 * (time.perf_counter() - started_at), succeeded))
            remaining_count -= not sending
            time.sleep(PROBE_INTERVAL_S)
    return samples


async def stall_upload(port: int, token: str | None, sending: list[None], finished: asyncio.Event) -> str:
    """Return the status that the site has sent when `finished` is set, or "open" if there is none."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    lines = [f"POST {UPLOAD_PATH} HTTP/1.1", "Host: localhost", f"Content-Length: {len(BODY)}"]
    lines += ["Content-Type: multipart/form-data; boundary=x"]
    lines += [f"Authorization: Bearer {token}"] if token else []
    writer.write("\r\n".join([*lines, "", ""]).encode())
    with suppress(OSError):
        async with asyncio.timeout(SEND_TIMEOUT_S):
            for offset in range(0, len(BODY) - 1, 1 << 18):
                writer.write(BODY[offset : min(offset + (1 << 18), len(BODY) - 1)])
                await writer.drain()
    sending.pop()
    await finished.wait()
    try:
        return (await asyncio.wait_for(reader.readline(), 0.5))[9:12].decode() or "closed"
    except TimeoutError:
        return "open"
    except OSError:
        return "closed"
    finally:
        writer.transport.abort()


async def measure_scenario(client_count: int, token_count: int) -> str:
    with tempfile.TemporaryDirectory() as data_directory:
        probe_token, *tokens = create_tokens(Path(data_directory), token_count + 1)
        with run_site(Path(data_directory)) as (process_id, port), ThreadPoolExecutor(1) as executor:
            await asyncio.sleep(3)  # Let the site's startup work finish.
            sending, finished = [None] * client_count, asyncio.Event()
            probes = executor.submit(send_probes, port, probe_token, sending)
            clients = asyncio.gather(
                *(
                    stall_upload(port, tokens[index % token_count] if tokens else None, sending, finished)
                    for index in range(client_count)
                )
            )
            samples = await asyncio.wrap_future(probes)
            peak_mb = read_peak_memory_mb(process_id)
            finished.set()
            statuses = Counter(await clients)
    durations_ms = [duration_ms for duration_ms, _ in samples]
    failure_count = sum(not succeeded for _, succeeded in samples)
    outcomes = ", ".join(f"{status}: {count}" for status, count in sorted(statuses.items())) or "none"
    return (
        f"{outcomes} | {peak_mb:.0f} MB | {format_latency(durations_ms[:-PROBE_COUNT])} | "
        f"{format_latency(durations_ms[-PROBE_COUNT:])} | {failure_count} of {len(samples)}"
    )


def format_latency(durations_ms: Sequence[float]) -> str:
    return f"{statistics.median(durations_ms):.0f} ms, {max(durations_ms):.0f} ms" if durations_ms else ""


def main() -> None:
    raise_open_file_limit()
    print("The last three columns describe other requests. Latencies are the median and the maximum.")
    print("| Uploads | Their status | Peak memory | While they arrive | While they stall | Failed |")
    print("|---" * 6 + "|")
    for label, client_count, token_count in (
        ("None", 0, 0),
        ("Without a token", CLIENT_COUNT, 0),
        ("With one token", CLIENT_COUNT, 1),
        ("With a token each", CLIENT_COUNT, CLIENT_COUNT),
    ):
        print(f"| {label} | {asyncio.run(measure_scenario(client_count, token_count))} |", flush=True)


if __name__ == "__main__":
    main()
