"""Time and memory that large and hostile uploads cost a real site: python -m benchmarks.uploads"""

import gzip
import json
import os
import random
import re
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import httpx2
import psutil

from reference.sources import read_sources
from reference.spec import load_spec
from reference.uploads.entries import MAX_ENTRIES, MAX_INDEX_MB, MAX_UNPACKED_MB, MAX_UPLOAD_MB, MB

SPEC = load_spec("conv2d")
SOURCES = read_sources(SPEC, SPEC.folder / "solutions" / "direct")
KERNELRANK = Path(sys.executable).with_name("kernelrank")


def write_zip(path: Path, files: dict[str, bytes]) -> Path:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def write_tar(path: Path, members: list[tuple[int, bytes]], files: dict[str, bytes]) -> Path:
    """Write a .tar.gz of `files`. `members` has the size and type of extra zero-filled members."""
    with gzip.open(path, "wb", compresslevel=1) as archive:
        for size, member_type in members:
            member = tarfile.TarInfo("zeros")
            member.size, member.type = size, member_type
            archive.write(member.tobuf() + bytes(size))
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.write(member.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE))
        archive.write(bytes(tarfile.RECORDSIZE))
    return path


def generate_uploads(directory: Path) -> Iterator[tuple[str, Path]]:
    zip_path, tar_path, rng = directory / "work.zip", directory / "work.tar.gz", random.Random(0)
    project = {f"build/{n}.o": rng.randbytes(16_000) + bytes(32_000) for n in range(5000)} | SOURCES
    zeros = dict.fromkeys(map(str, range(MAX_UNPACKED_MB + 1)), bytes(MB))
    yield "The two files in a zip", write_zip(zip_path, SOURCES)
    yield "A project of 5,000 files, zip", write_zip(zip_path, project)
    yield "The same, tar.gz", write_tar(tar_path, [], project)
    yield "Zeros past the limit, zip", write_zip(zip_path, zeros)
    yield "Zeros past the limit, tar.gz", write_tar(tar_path, [], zeros)
    yield "A source file of 200 MB, zip", write_zip(zip_path, {SPEC.files.kernel: bytes(200 * MB)})
    yield "200,000 files, zip", write_zip(zip_path, dict.fromkeys(map(str, range(200_000)), b""))
    yield "200,000 files, tar.gz", write_tar(tar_path, [(0, tarfile.REGTYPE)] * 10 * MAX_ENTRIES, {})
    yield "A pax header of 200 MB", write_tar(tar_path, [(25 * MAX_INDEX_MB * MB, tarfile.XHDTYPE)], {})
    os.truncate(zip_path, (MAX_UPLOAD_MB + 1) * MB)
    yield "A request past the limit", zip_path


def measure_upload(upload: Path, environment: dict[str, str], token: str) -> str:
    """Send `upload` to a new web process, so that earlier uploads do not affect its memory."""
    command = [str(KERNELRANK), "web", "--port", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            base_url = next(filter(None, (re.search(r"is at (\S+)", line) for line in server.stdout or ())))[
                1
            ]
            path = f"{base_url}/api/v1/assignments/{SPEC.slug}/submissions"
            client = httpx2.Client(headers={"Authorization": f"Bearer {token}"}, timeout=120, trust_env=False)
            client.post(path, files=[("files", item) for item in SOURCES.items()]).raise_for_status()
            process = psutil.Process(server.pid)
            Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # resets the peak
            resident_bytes, cpu_s, started_at = (
                process.memory_info().rss,
                sum(process.cpu_times()),
                time.perf_counter(),
            )
            with closing(client), upload.open("rb") as file:
                status = client.post(path, files={"files": file}).status_code
            wall_s, cpu_s = time.perf_counter() - started_at, sum(process.cpu_times()) - cpu_s
            peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]
        finally:
            server.terminate()
    return f"{status} | {wall_s:.2f} s | {cpu_s:.2f} s | {(int(peak_kb) * 1024 - resident_bytes) / MB:.0f} MB"


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        environment = {name: text for name, text in os.environ.items() if "KERNELRANK_" not in name}
        environment |= {"KERNELRANK_DATA": f"{directory}/data", "KERNELRANK_LOG_LEVEL": "error"}
        add_command = [str(KERNELRANK), "user", "add", "student1@example.edu", "--json"]
        token = json.loads(subprocess.check_output(add_command, env=environment))["token"]
        print(
            "| Upload | Size | Status | Time | Site's CPU | Site's peak memory increase |\n"
            + "|---" * 6
            + "|"
        )
        for label, upload in generate_uploads(Path(directory)):
            measurements = measure_upload(upload, environment, token)
            print(f"| {label} | {upload.stat().st_size / MB:.1f} MB | {measurements} |", flush=True)


if __name__ == "__main__":
    main()
