"""Times Ingot beside PyTorch and prints a Markdown table. Run it with a Python that has PyTorch.

    compare.py gpt2:eager,compiled smol135s --devices vulkan,cuda

Peers import and compile side by side. Then each is timed while all the others are idle or gone,
and Ingot last. Each result also goes to standard error as it arrives. The mode `autocast` is
eager PyTorch under bf16 autocast, and stands beside Ingot in bf16. The mode `float8` needs
torchao, and stands beside Ingot in fp8. The mode `unsloth` needs unsloth, and `dpo1b` and
`grpo1b` take only the mode `trl`.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
MODES = ("eager", "autocast", "compiled", "float8", "graph", "unsloth", "trl")
GIB = 2**30


@dataclass(frozen=True)
class Peer:
    workload: str
    mode: str
    device: str

    @property
    def flags(self) -> tuple[str, ...]:
        """For the run of `ingot bench` that it stands beside."""
        precision = {"autocast": "bf16", "float8": "fp8"}.get(self.mode)
        return (self.workload, "--precision", precision) if precision else (self.workload,)


@dataclass(frozen=True)
class Result:
    ms_per_step: float
    peak_bytes: int
    device: str


def parse_result(label: str, status: int, output: str) -> Result | None:
    if status != 0:
        print(f"{label}: failed with status {status}", file=sys.stderr)
        return None
    fields = json.loads(output[output.rfind("\n{") + 1 :])  # a peer's libraries may print first
    print(f"{label}: {json.dumps(fields)}", file=sys.stderr)
    return Result(fields["ms_per_step"], fields["peak_bytes"], fields["device"])


def start_peer(peer: Peer) -> subprocess.Popen[str]:
    script = "trl_peer.py" if peer.mode == "trl" else "torch_peer.py"
    command = [sys.executable, str(HERE / script), peer.workload, "--wait"]
    command += [] if peer.mode == "trl" else ["--mode", peer.mode, "--device", peer.device]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def wait_until_ready(process: subprocess.Popen[str]) -> None:
    """Or until it has died, which its exit status will tell."""
    for line in process.stdout or ():
        if line == "ready\n":
            return


def time_peers(peers: list[Peer]) -> dict[Peer, Result | None]:
    processes = {peer: start_peer(peer) for peer in peers}
    for process in processes.values():
        wait_until_ready(process)
    results = {}
    for peer, process in processes.items():
        output, _ = process.communicate("go\n")
        label = f"PyTorch {peer.workload}, {peer.mode} on {peer.device}"
        results[peer] = parse_result(label, process.returncode, output)
    return results


def time_ingot(program: Path, flags: tuple[str, ...], device: str) -> Result | None:
    command = [str(program), "bench", *flags, "--device", device, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    return parse_result(f"Ingot {' '.join(flags)} on {device}", done.returncode, done.stdout)


def table_row(labels: list[str], ours: Result | None, theirs: Result | None) -> list[str]:
    times = [f"{r.ms_per_step:.4g}" if r else "failed" for r in (ours, theirs)]
    peaks = [f"{r.peak_bytes / GIB:.3g}" if r else "" for r in (ours, theirs)]
    speed_up = share = ""
    if ours and theirs:
        speed_up = f"{theirs.ms_per_step / ours.ms_per_step:.2f}"
        share = f"{ours.peak_bytes / theirs.peak_bytes:.2f}" if theirs.peak_bytes else ""
    return [*labels, *times, speed_up, *peaks, share]


def print_table(rows: list[list[str]]) -> None:
    labels = ["Workload", "Device", "PyTorch mode"]
    figures = ["Ingot, ms", "PyTorch, ms", "Speed-up", "Ingot, GiB", "PyTorch, GiB", "Memory ratio"]
    rule = ["---"] * len(labels) + ["---:"] * len(figures)
    for cells in [labels + figures, rule, *rows]:
        print(f"| {' | '.join(cells)} |")


def workload_and_modes(text: str) -> tuple[str, list[str]]:
    name, _, listed = text.partition(":")
    modes = (listed or "eager").split(",")
    if not set(modes) <= set(MODES):
        raise argparse.ArgumentTypeError(f"{text}: the modes are {', '.join(MODES)}")
    return name, modes


def peer_device(device: str) -> str:
    return "cpu" if device.partition(":")[0] == "cpu" else "cuda"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="+", type=workload_and_modes, metavar="NAME[:MODES]")
    parser.add_argument("--devices", default="cpu", help="Ingot's, between commas (default: cpu)")
    parser.add_argument("--ingot", type=Path, default=HERE.parent / "build" / "ingot")
    parser.add_argument(
        "--together", type=int, default=6, help="peers that fit in memory at once (default: 6)"
    )
    args = parser.parse_args()
    if not args.ingot.is_file():
        parser.error(f"there is no {args.ingot}; run make, or name it with --ingot")
    if args.together < 1:
        parser.error("--together must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    pairs = [
        (device, Peer(name, mode, peer_device(device)))
        for name, modes in args.workloads
        for device in args.devices.split(",")
        for mode in modes
    ]
    peers = list(dict.fromkeys(peer for _, peer in pairs))
    theirs: dict[Peer, Result | None] = {}
    for first in range(0, len(peers), args.together):
        theirs |= time_peers(peers[first : first + args.together])
    runs = dict.fromkeys((peer.flags, device) for device, peer in pairs)
    ours = {run: time_ingot(args.ingot.resolve(), *run) for run in runs}

    print_table(
        [
            table_row([peer.workload, device, peer.mode], ours[peer.flags, device], theirs[peer])
            for device, peer in pairs
        ]
    )
    if None in (*ours.values(), *theirs.values()):
        sys.exit(1)


if __name__ == "__main__":
    main()
