"""Shows whether memory grows over a long run. DATA holds FSC147/."""

import argparse
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import psutil
from gradio_client import Client, handle_file

import subitize
from subitize.data.readers import read

COMMAND = [sys.executable, "-m", "subitize"]
CLIENTS, REQUESTS = 8, 10
Case = tuple[Path, str]


def folder(cases: list[Case], model: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for number, (path, _) in enumerate(islice(cycle(cases), 1000)):
            Path(scratch, f"{number:04}.jpg").symlink_to(path.resolve())
        flags = ["-p", "objects", "-m", model, "--points", f"{scratch}/points.csv"]
        with psutil.Popen([*COMMAND, "count", scratch, *flags], stdout=subprocess.PIPE) as process:
            peak = 0
            for done, _ in enumerate(process.stdout, start=1):
                peak = max(peak, process.memory_info().rss)
                if done in (100, 200, 500, 1000):
                    print(f"A folder, up to photo {done}: {peak / 1e9:.2f} GB", flush=True)


def demo(cases: list[Case], model: str) -> None:
    """Each client sends its own photo, so no more than half of them stay encoded."""
    counter, cases = subitize.load(model), cases[:: len(cases) // CLIENTS][:CLIENTS]
    expected = [counter(*case).count for case in cases]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = psutil.Popen([*COMMAND, "demo", "-m", model, "--no-browser", "--port", str(port)])

    def right_answers(case: Case, count: float) -> int:
        client = Client(f"http://127.0.0.1:{port}", verbose=False)
        question = handle_file(case[0]), case[1]
        answers = [client.predict(*question, api_name="/count") for _ in range(REQUESTS)]
        return sum(abs(answer["count"] - count) < 0.01 for answer in answers)

    try:
        while not any(each.status == psutil.CONN_LISTEN for each in server.net_connections()):
            time.sleep(1)
        for _ in range(3):
            with ThreadPoolExecutor(CLIENTS) as pool:
                right = sum(pool.map(right_answers, cases, expected))
            held = server.memory_info().rss / 1e9
            print(f"The demo: {right} of {CLIENTS * REQUESTS} right, {held:.2f} GB", flush=True)
    finally:
        server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["folder", "demo"])
    parser.add_argument("--model", default="quanet")
    options = parser.parse_args()
    rows = read(str(options.data / "FSC147"), "validation")
    cases = [(Path(row["image"]["path"]), row["objects"][0]["label"]) for row in rows]
    {"folder": folder, "demo": demo}[options.part](cases, options.model)


main()
