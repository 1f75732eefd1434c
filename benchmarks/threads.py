"""The CPU time that idle threads cost: steps of a small network in torch, under several ways of waiting.

python benchmarks/threads.py

Run it on an idle machine, and again beside other work. Each case is a new process, and start-up is left out.
"""

import os
import subprocess
import sys

STEPS = """
import time
network = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.SiLU(), torch.nn.Linear(256, 64))
inputs = torch.randn(1024, 256)
network(inputs).sum().backward()
cpu, wall = time.process_time(), time.perf_counter()
for _ in range(40):
    network(inputs).softmax(dim=1).square().sum().backward()
print(f"{time.process_time() - cpu:.2f} | {time.perf_counter() - wall:.2f}")
"""
CASES = {
    "One thread": ("import torch", {"OMP_NUM_THREADS": "1"}),
    "torch's default": ("import torch", {}),
    "Our default": ("import recsys_plugins, torch", {}),
    "Our default, with torch imported first": ("import torch, recsys_plugins", {}),
}

if __name__ == "__main__":
    unset = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_", "MKL_"))}
    print("| Threads | CPU seconds | Seconds |\n|---|--:|--:|")
    for name, (imports, environment) in CASES.items():
        times = subprocess.check_output([sys.executable, "-c", imports + STEPS], env=unset | environment, text=True)
        print(f"| {name} | {times.strip()} |", flush=True)
