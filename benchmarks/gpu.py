#!/usr/bin/env python3
"""Time the plain workloads and a large bfloat16 transformer step on a GPU, beside JAX and PyTorch.

    python benchmarks/gpu.py                      one interpreter that has JAX and PyTorch for CUDA
    python benchmarks/gpu.py --only train_cnn --contestants headrace torch-graph

Everyone keeps tensors on the card, may use TensorFloat-32, and fetches the loss after each step. PyTorch
runs three ways, all with CUDA graphs: the whole step captured, the same after torch.compile, and
torch.compile's own "reduce-overhead". JAX runs with its defaults, and with loops in its command buffers.
Contestants compile side by side, and then take turns on the card.
"""

import argparse
import concurrent.futures
import fcntl
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import compare
import engines
import numpy as np
import workloads

SOURCE = Path(__file__).resolve().parents[1] / "src"
LARGE = "large_transformer"
LARGE_SIZES = {"batch": 16, "length": 512, "width": 1024, "heads": 16, "layers": 6, "words": 16384}
WORKLOADS = {**workloads.WORKLOADS, LARGE: workloads.sized(workloads.transformer, **LARGE_SIZES)}


class Mixed:
    """For the large step: products in bfloat16; weights, norms, softmax and the loss in float32."""

    def trainer(self, loss, weights, arrays):
        return super().trainer(lambda params, *batch: loss(self.narrow_all(params), *batch), weights, arrays)

    def narrow_all(self, params):
        return [self.cast(each, "bfloat16") for each in params]

    def layer_norm(self, x):
        return self.cast(super().layer_norm(self.cast(x, "float32")), "bfloat16")

    def xent(self, logits, labels):
        return super().xent(self.cast(logits, "float32"), labels)


class MixedTensorFlow(Mixed, engines.TensorFlow):
    def cast(self, x, dtype):
        return self.tf.cast(x, dtype)

    def attention(self, q, k, v):
        scores = self.cast(self.tf.matmul(q, k, transpose_b=True), "float32") * q.shape[-1] ** -0.5
        return self.cast(self.softmax(scores), "bfloat16") @ v


class MixedJax(Mixed, engines.Jax):
    def cast(self, x, dtype):
        return x.astype(dtype)

    def attention(self, q, k, v):
        q, k, v = (each.swapaxes(1, 2) for each in (q, k, v))
        kind = "cudnn" if self.jax.default_backend() == "gpu" else None
        return self.jax.nn.dot_product_attention(q, k, v, implementation=kind).swapaxes(1, 2)


class Torch(engines.Torch):
    """With `mode` "graph" or "compiled graph", the whole step is captured, the optimizer included."""

    def __init__(self, mode):
        super().__init__(mode)
        torch, self.captures = self.torch, mode.endswith("graph")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
        torch.backends.cudnn.benchmark = True
        if mode == "compiled graph":
            self.jit = torch.compile

    def repeat(self, step, state, times):
        """Several steps compile into one kernel. CUDA graphs of torch.compile reuse their outputs' memory."""
        block = math.gcd(times, 20)

        @self.jit
        def steps(state):
            for _ in range(block):
                state = step(state)
            return state

        for _ in range(times // block):
            state = steps(state) if self.captures else [each.clone() for each in steps(state)]
        return state

    def captured(self, step, restart=lambda: None):
        torch = self.torch
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                step()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph):
            value = step()
        restart()

        def run():
            graph.replay()
            return value.item()

        run.step = step  # it holds the tensors whose addresses the graph has
        return run

    def runner(self, f, arrays):
        if not self.captures:
            return super().runner(f, arrays)
        inputs = [self.torch.tensor(each) for each in arrays]
        return self.captured(lambda: f(*inputs))

    def trainer(self, loss, weights, arrays):
        if not self.captures:
            return super().trainer(loss, weights, arrays)
        torch = self.torch
        params = [torch.tensor(each, requires_grad=True) for each in weights]
        batch, compiled = [torch.tensor(each) for each in arrays], self.jit(loss)
        betas = engines.B1, engines.B2
        optimizer = torch.optim.Adam(params, engines.RATE, betas, engines.EPS, fused=True, capturable=True)

        def step():
            optimizer.zero_grad()
            value = compiled(params, *batch)
            value.backward()
            optimizer.step()
            return value.detach()

        @torch.no_grad()
        def restart():  # the steps before the capture must not count
            for param, start in zip(params, weights):
                param.copy_(torch.tensor(start))
                for slot in optimizer.state[param].values():
                    slot.zero_()

        return self.captured(step, restart)


class MixedTorch(Mixed, Torch):
    def cast(self, x, dtype):
        return x.to(getattr(self.torch, dtype))

    def layer_norm(self, x):
        return Torch.layer_norm(self, x)  # its kernel sums in float32


HEADRACE, JAX, TORCH = (engines.TensorFlow, MixedTensorFlow), (engines.Jax, MixedJax), (Torch, MixedTorch)
COMMAND_BUFFERS = (
    "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE,CONDITIONAL "
    "--xla_gpu_graph_min_graph_size=1"
)
# contestant: (its plain and its mixed engine, mode, environment)
CONTESTANTS = {
    "headrace": (HEADRACE, "graph", {"HEADRACE_GPU": "1"}),
    "jax": (JAX, "xla", {}),
    "jax-graph": (JAX, "xla", {"XLA_FLAGS": COMMAND_BUFFERS}),
    "torch-graph": (TORCH, "graph", {}),
    "torch-compile-graph": (TORCH, "compiled graph", {}),
    "torch-compile": (TORCH, "compile", {}),
    "headrace-in-line": (HEADRACE, "graph", {"HEADRACE_GPU": "1", "HEADRACE_DISABLE": "threads"}),
}


def card_of(engine):
    """The card's name. Raises if the engine is not on it."""
    if hasattr(engine, "torch"):
        return engine.torch.cuda.get_device_name()
    if hasattr(engine, "jax"):
        return engine.jax.devices("gpu")[0].device_kind
    (device,) = engine.tf.config.list_physical_devices("GPU")
    return engine.tf.config.experimental.get_device_details(device)["device_name"]


def measure(name, contestant, seconds, folder, rivals):
    """In a process of its own. Nobody times until all have compiled or failed, and then only one does."""
    kinds, mode, _ = CONTESTANTS[contestant]
    engine = kinds[name == LARGE](mode)
    card, (step, _) = card_of(engine), WORKLOADS[name](engine)
    values = [float(step()) for _ in range(6)]
    Path(folder, contestant).touch()
    while not all(Path(folder, each).exists() for each in rivals):
        time.sleep(0.1)
    with open(Path(folder, "turn"), "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        windows, deadline = [], time.perf_counter() + seconds
        while len(windows) < 3 or time.perf_counter() < deadline:
            start, calls = time.perf_counter(), 0
            while time.perf_counter() - start < 0.1:
                step()
                calls += 1
            windows.append((time.perf_counter() - start) / calls)
    return {"seconds": min(windows), "value": values[-1], "moved": values[-1] - values[0], "card": card}


def launch(name, contestant, folder, options):
    path = os.pathsep.join([str(SOURCE), str(SOURCE / "headrace/_standin"), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | CONTESTANTS[contestant][2]
    is_ours = contestant.startswith("headrace")
    python = options.python if is_ours else options.peers or options.python
    job = json.dumps([name, contestant, options.seconds, folder, options.contestants])
    try:
        done = subprocess.run(
            [*python.split(), __file__, "--measure", job],
            env=environment | ({"PYTHONPATH": path} if is_ours else {}),
            capture_output=True, text=True, timeout=options.patience + 30, check=True,
        )  # fmt: skip
        sys.stderr.write(done.stderr * is_ours)
        return json.loads(done.stdout.splitlines()[-1])
    except subprocess.SubprocessError as error:
        lines = str(getattr(error, "stderr", None) or error).strip().splitlines()
        print(
            f"{contestant} did not run {name}:",
            *lines[-(12 if is_ours else 1) :],
            sep="\n  ",
            file=sys.stderr,
        )
        return None
    finally:
        Path(folder, contestant).touch()


def race(name, options):
    """The results of those that ran. One that is still compiling after `patience` seconds is left out."""
    with (
        tempfile.TemporaryDirectory() as folder,
        concurrent.futures.ThreadPoolExecutor(len(CONTESTANTS)) as pool,
    ):
        jobs = {each: pool.submit(launch, name, each, folder, options) for each in options.contestants}
        concurrent.futures.wait(jobs.values(), options.patience)
        late = [each for each in jobs if not Path(folder, each).exists()]
        for each in late:
            Path(folder, each).touch()
        return {each: job.result() for each, job in jobs.items() if job.result() and each not in late}


def agree(name, ours, theirs):
    if name == LARGE:  # bfloat16 keeps three digits
        return all(np.isclose(ours[key], theirs[key], rtol=0.1, atol=0.02) for key in ("value", "moved"))
    return compare.agree(ours, theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--python", default=sys.executable, help="the command that starts Python")
    parser.add_argument("--peers", help="another interpreter, with JAX and PyTorch")
    parser.add_argument("--seconds", type=float, default=0.5, help="of timing for each measurement")
    parser.add_argument("--patience", type=float, default=120, help="seconds that compiling may take")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(*json.loads(options.measure))))
        return 0

    print("| Microseconds a step |", " | ".join(options.contestants), "| Fastest peer / headrace |")
    print("|---|" + "---:|" * (len(options.contestants) + 1))
    ratios, cards = {}, set()
    for name in options.only:
        runs = race(name, options)
        cards.update(run["card"] for run in runs.values())
        ours, peers = runs.get("headrace"), [run for each, run in runs.items() if "headrace" not in each]
        verdict = "no result"
        if ours and peers:
            fastest, verdict = min(peers, key=lambda run: run["seconds"]), "results differ"
            if agree(name, ours, fastest):
                ratios[name] = fastest["seconds"] / ours["seconds"]
                verdict = f"{ratios[name]:.2f}"
            else:
                print(name, runs, file=sys.stderr)
        times = [
            f"{runs[each]['seconds'] * 1e6:.0f}" if each in runs else "-" for each in options.contestants
        ]
        print(f"| {name} |", " | ".join(times), f"| {verdict} |", flush=True)
    print(f"\nOn {', '.join(sorted(cards)) or 'no card'}.")
    if plain := [ratio for name, ratio in ratios.items() if name != LARGE]:
        print(f"Geometric mean over {len(plain)} plain workloads: {statistics.geometric_mean(plain):.2f}.")
    return int(len(ratios) < len(options.only))


if __name__ == "__main__":
    sys.exit(main())
