"""Stands in for CUDA's driver, NVRTC, cuBLAS and cuDNN, at the level of their C functions.

Kernels are built by g++ (see host_cuda.h), and the libraries' work is done by NumPy from the very arguments
that were passed. Whatever CUDA leaves open is taken at its worst: work on the stream is put off until someone
waits for it, fresh memory holds junk, and a graph's nodes run in a random order that fits their dependencies.

To run a program on it: python tests/cuda/emulator.py PROGRAM.py
"""

import atexit
import collections
import ctypes
import functools
import itertools
import os
import random
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from ctypes import c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import ml_dtypes
import numpy as np

from headrace.compiler.cuda import api, jit

HERE = Path(__file__).parent
FLAGS = ["-std=c++17", "-w", "-fPIC", "-shared", "-ffp-contract=off", "-fno-strict-aliasing", f"-I{HERE}"]
FLAGS += os.environ.get("HEADRACE_TEST_CXXFLAGS", "-O0").split()
ON_HOST = {
    'asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));': "y = half_to_float(x);",
    'asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));': "y = float_to_half(x);",
}
BLAS_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
DNN_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 9: ml_dtypes.bfloat16}
MARGIN = 256  # bytes around each allocation, which nothing may write
CAPACITY = 4 << 30
real_load = api.load


def put(address, value, kind=c_void_p):
    kind.from_address(address).value = value


def read(address, count, kind=c_int):
    return list((kind * count).from_address(address)) if count else []


def strided(address, dtype, shape, strides):
    size = np.dtype(dtype).itemsize
    span = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides))
    memory = (ctypes.c_char * (span * size)).from_address(address)
    return np.ndarray(shape, dtype, memory, 0, [stride * size for stride in strides])


class Graph:
    def __init__(self, parent=None):
        self.nodes = {}  # by handle: the work, and the handles of the nodes that it comes after
        self.has_conditionals, self.parent = False, parent

    def run(self, chance):
        waiting = {node: set(before) for node, (_, before) in self.nodes.items()}
        following = collections.defaultdict(list)
        for node, before in waiting.items():
            for each in before:
                following[each].append(node)
        ready = [node for node, before in waiting.items() if not before]
        while ready:
            node = ready.pop(chance.choice([-1, chance.randrange(len(ready))]))
            self.nodes[node][0]()
            for each in following[node]:
                waiting[each].remove(node)
                if not waiting[each]:
                    ready.append(each)


class Emulator:
    def __init__(self):
        self.calls = collections.Counter()
        self.sources = {}  # of the kernels loaded since it was last cleared
        self.waiting_streams = []
        self.refused = set()  # functions that fail
        self.objects, self.handles = {}, itertools.count(1000)
        self.allocations, self.queue, self.captured = {}, [], None
        self.entries, self.unbuilt = {}, []
        self.chance, self.problem = random.Random(0), None
        self.folder = tempfile.mkdtemp(prefix="headrace-emulator-")
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)

    def library(self, name):
        """An object like the ctypes library, whose functions are real C callbacks."""
        prototypes = {each.name: each for each in (api.driver, api.nvrtc, api.cublas, api.cudnn)}[
            name
        ].prototypes
        return type(name, (), {each: self._callback(each, letters) for each, letters in prototypes.items()})

    def _callback(self, name, letters):
        method = getattr(self, name)

        def call(*arguments):
            self.calls[name] += 1
            try:
                return 1 if name in self.refused else method(*arguments) or 0
            except Exception as error:  # it cannot pass through C
                sys.excepthook(type(error), error, error.__traceback__)
                self.problem = error
                return 999

        return ctypes.CFUNCTYPE(c_int, *map(api.LETTERS.get, letters))(call)

    def new(self, result, thing=None):
        handle = next(self.handles)
        self.objects[handle] = thing
        put(result, handle)
        return handle

    def _nothing(self, *arguments):
        pass

    def _create(self, result, *arguments):
        self.new(result, {})

    def _destroy(self, handle):
        del self.objects[handle]

    cuInit = cuCtxSetCurrent = cuEventRecord = cublasSetMathMode = _nothing
    cuDevicePrimaryCtxRetain = cuEventCreate = cublasCreate_v2 = cudnnCreate = _create
    cudnnCreateTensorDescriptor = cudnnCreateFilterDescriptor = cudnnCreateConvolutionDescriptor = _create
    cuGraphDestroy = cuGraphExecDestroy = _destroy

    # The device and its stream

    def cuGetErrorName(self, status, result):
        put(result, ctypes.cast(b"CUDA_ERROR_EMULATED", c_void_p).value)

    def cuDriverGetVersion(self, result):
        put(result, 13000, c_int)

    def cuDeviceGet(self, result, ordinal):
        put(result, ordinal, c_int)

    def cuDeviceGetName(self, result, size, device):
        ctypes.memmove(result, b"Emulated\0", 9)

    def cuDeviceGetAttribute(self, result, attribute, device):
        put(result, {75: 9, 76: 0}[attribute], c_int)

    def cuStreamCreate(self, result, flags):
        self.stream = self.new(result)

    def enqueue(self, stream, work):
        assert stream == self.stream
        (self.queue if self.captured is None else self.captured).append(work)

    def cuCtxSynchronize(self):
        assert self.captured is None, "a captured stream cannot be waited for"
        queue, self.queue = self.queue, []
        for work in queue:
            work()

    def cuStreamSynchronize(self, stream):
        self.cuCtxSynchronize()

    def cuStreamWaitEvent(self, stream, event, flags):
        self.waiting_streams.append(stream)
        self.cuCtxSynchronize()

    # Memory

    def cuMemAlloc_v2(self, result, size):
        assert size and self.captured is None
        if size + sum(size for _, size in self.allocations.values()) > CAPACITY:
            return 2
        block = np.full(size + 3 * MARGIN, 0xFF, np.uint8)
        block = block[-block.ctypes.data % 256 :][: size + 2 * MARGIN]
        self.allocations[block.ctypes.data + MARGIN] = block, size
        put(result, block.ctypes.data + MARGIN)

    def cuMemHostAlloc(self, result, size, flags):
        return self.cuMemAlloc_v2(result, size)

    def cuMemFree_v2(self, address):
        self.cuCtxSynchronize()
        del self.allocations[address]

    def check_margins(self):
        for block, _ in self.allocations.values():
            assert (block[:MARGIN] == 0xFF).all() and (block[-MARGIN:] == 0xFF).all()

    def cuMemcpyHtoDAsync_v2(self, target, source, size, stream):
        staged = ctypes.string_at(source, size)
        self.enqueue(stream, lambda: ctypes.memmove(target, staged, size))

    def cuMemcpyDtoDAsync_v2(self, target, source, size, stream):
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))

    cuMemcpyDtoHAsync_v2 = cuMemcpyDtoDAsync_v2

    # Kernels. Their "machine code" is their source, built in batches when one of them is first run.

    def nvrtcVersion(self, major, minor):
        put(major, 0, c_int), put(minor, 0, c_int)

    def nvrtcCreateProgram(self, result, text, *rest):
        self.new(result, ctypes.string_at(text) + b"\0")

    nvrtcCompileProgram = nvrtcGetProgramLogSize = nvrtcGetProgramLog = _nothing

    def nvrtcGetCUBINSize(self, program, result):
        put(result, len(self.objects[program]), c_size_t)

    def nvrtcGetCUBIN(self, program, result):
        ctypes.memmove(result, self.objects[program], len(self.objects[program]))

    def nvrtcDestroyProgram(self, place):
        self._destroy(*read(place, 1, c_void_p))

    def cuModuleLoadData(self, result, image):
        source = ctypes.string_at(image).decode().removeprefix(jit.prelude())
        self.sources[source] = None
        self.unbuilt.append(source)
        self.new(result, source)

    def cuModuleGetFunction(self, result, module, name):
        source = self.objects[module]
        declared = re.search(rf"void (?:\S+ )?{ctypes.string_at(name).decode()}\((.*?)\) {{", source)[1]
        types = [each.rsplit(" ", 1)[0] for each in declared.split(", ")]
        assert all("*" in each or each == "u64" for each in types), "all parameters are passed as words"
        self.new(result, (source, types))

    def _compile(self, text, *flags):
        path = f"{self.folder}/{next(self.handles)}.so"
        command = ["g++", *FLAGS, *flags, "-o", path, "-xc++", "-"]
        done = subprocess.run(
            command, input='#include "host_cuda.h"\n' + text, text=True, capture_output=True
        )
        assert not done.returncode, done.stderr[:3000]
        return path

    @functools.cached_property
    def scheduler(self):
        library = ctypes.CDLL(self._compile("", "-DSCHEDULER", "-O2"), ctypes.RTLD_GLOBAL)
        library.launch.restype = ctypes.c_bool
        return library.launch

    def _build(self):
        sources, self.unbuilt, prelude = self.unbuilt, [], jit.prelude()
        for instruction, replacement in ON_HOST.items():
            prelude = prelude.replace(instruction, replacement)
        types = dict(each for each in self.objects.values() if type(each) is tuple and type(each[0]) is str)
        parts = [prelude]
        for at, source in enumerate(sources):
            body = re.sub(r'extern "C" .*;\n', "", source).replace('extern "C"', "static")
            arguments = ", ".join(f"({kind})words[{place}]" for place, kind in enumerate(types[source]))
            parts.append(
                f"namespace n{at} {{ {body} "
                f'extern "C" void entry{at}(const u64* words) {{ kernel({arguments}); }} }}'
            )
        library = self.scheduler and ctypes.CDLL(self._compile("\n".join(parts)))
        self.entries.update((source, library[f"entry{at}"]) for at, source in enumerate(sources))

    def _kernel(self, function, grid, shared, parameters):
        (source, types), (blocks, *flat, threads) = self.objects[function], grid[:4]
        assert (*flat, *grid[4:], shared) == (1, 1, 1, 1, 0) and 0 < blocks < 2**31 and threads % 32 == 0
        words = api.array(
            c_uint64, [read(each, 1, c_uint64)[0] for each in read(parameters, len(types), c_void_p)]
        )
        waits = bool(re.search(r"_sync|across\(|from_lane\(", source))

        def work():
            if source not in self.entries:
                self._build()
            backward = self.chance.random() < 0.5
            assert self.scheduler(self.entries[source], words, blocks, threads, waits, backward), source

        return work

    def cuLaunchKernel(self, function, *arguments):
        *grid, shared, stream, parameters, _ = arguments
        self.enqueue(stream, self._kernel(function, grid, shared, parameters))

    # Graphs

    def cuGraphCreate(self, result, flags):
        self.new(result, Graph())

    def _node(self, result, graph, before, count, work):
        nodes, before = self.objects[graph].nodes, read(before, count, c_void_p)
        assert len(set(before)) == count and set(before) <= nodes.keys()
        handle = next(self.handles)
        nodes[handle] = work, before
        put(result, handle)

    def cuGraphAddEmptyNode(self, *arguments):
        self._node(*arguments, lambda: None)

    def cuGraphAddKernelNode_v2(self, *arguments):
        node = api.KernelNode.from_address(arguments[-1])
        grid = [getattr(node, f"{kind}Dim{axis}") for kind in ("grid", "block") for axis in "XYZ"]
        self._node(*arguments[:-1], self._kernel(node.func, grid, node.sharedMemBytes, node.kernelParams))

    def cuGraphAddChildGraphNode(self, *arguments):
        child = self.objects[arguments[-1]]
        assert not child.has_conditionals
        self._node(*arguments[:-1], lambda: child.run(self.chance))

    def cuGraphConditionalHandleCreate(self, result, graph, context, default, flags):
        value = ctypes.c_uint(0xBAD)
        self.objects[ctypes.addressof(value)] = [value, graph]
        put(result, ctypes.addressof(value))

    def cuGraphAddNode_v2(self, result, graph, before, edges, count, parameters):
        node = api.GraphNode.from_address(parameters)
        kind, size = node.conditional.type, node.conditional.size
        value, owner = self.objects.pop(node.conditional.handle)  # a handle serves one node
        assert node.type == 13 and owner == graph and node.conditional.ctx and size in [(1, 2), (1,)][kind]
        handles = (c_void_p * size)()
        bodies = [
            self.objects[self.new(ctypes.addressof(handles) + 8 * at, Graph(graph))] for at in range(size)
        ]
        node.conditional.phGraph_out = ctypes.cast(handles, ctypes.POINTER(c_void_p))

        def work(keep=handles):
            assert value.value in (0, 1), "nothing has set the condition"
            if kind == 1:
                while value.value:
                    bodies[0].run(self.chance)
            elif value.value or size == 2:
                bodies[not value.value].run(self.chance)
            value.value = 0xBAD

        self.objects[graph].has_conditionals = True
        self._node(result, graph, before, count, work)

    def cuStreamBeginCapture_v2(self, stream, mode):
        assert self.captured is None
        self.captured = []

    def cuStreamEndCapture(self, stream, result):
        graph, works, self.captured = Graph(), self.captured, None
        graph.nodes = {at: (work, [at - 1] if at else []) for at, work in enumerate(works)}
        self.new(result, graph)

    def cuGraphInstantiateWithFlags(self, result, graph, flags):
        self.new(result, self.objects[graph])

    def cuGraphLaunch(self, executable, stream):
        graph = self.objects[executable]
        self.enqueue(stream, lambda: graph.run(self.chance))

    # cuBLAS

    def cublasSetStream_v2(self, handle, stream):
        self.objects[handle] = {"stream": stream}  # which forgets the workspace

    cudnnSetStream = cublasSetStream_v2

    def cublasSetWorkspace_v2(self, handle, address, size):
        assert address % 256 == 0
        self.objects[handle]["workspace"] = address

    def cublasGemmEx(self, *arguments):
        head, a, b, beta, c, tail = np.split(np.array(arguments, object), [7, 10, 13, 14, 17])
        self.cublasGemmStridedBatchedEx(*head, *a, 0, *b, 0, *beta, *c, 0, 1, *tail)

    def cublasGemmStridedBatchedEx(self, handle, flip_a, flip_b, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        assert a[1] == b[1] == c[1] and compute in {0: (68, 77), 1: (70,), 2: (68,), 14: (68,)}[a[1]]
        assert self.captured is None or "workspace" in self.objects[handle]
        self.last_compute_type = compute
        wide, scalar = (np.float64, ctypes.c_double) if compute == 70 else (np.float32, ctypes.c_float)
        assert (*read(alpha, 1, scalar), *read(beta, 1, scalar)) == (1, 0)

        def column_major(operand, rows, columns, is_flipped):
            address, kind, leading, apart = operand
            shape = (batch, columns, rows) if is_flipped else (batch, rows, columns)
            assert leading >= shape[1]
            matrices = strided(address, BLAS_TYPES[kind], shape, (apart, 1, leading))
            return matrices.swapaxes(1, 2) if is_flipped else matrices

        left, right, result = (
            column_major(a, m, k, flip_a),
            column_major(b, k, n, flip_b),
            column_major(c, m, n, 0),
        )
        assert not np.may_share_memory(result, left) and not np.may_share_memory(result, right)

        def work():
            with np.errstate(all="ignore"):
                result[...] = left.astype(wide) @ right.astype(wide)

        self.enqueue(self.objects[handle]["stream"], work)

    # cuDNN. Extents are in the order images, channels, *space, whatever the layout.

    def cudnnSetTensorNdDescriptor(self, handle, kind, rank, extents, strides):
        assert rank >= 4
        self.objects[handle] = DNN_TYPES[kind], read(extents, rank), read(strides, rank)

    def cudnnSetFilterNdDescriptor(self, handle, kind, layout, rank, extents):
        shape = read(extents, rank)
        strides = np.empty(shape, np.uint8).strides
        if layout == 1:
            strides = np.moveaxis(np.empty([shape[0], *shape[2:], shape[1]], np.uint8), -1, 1).strides
        self.objects[handle] = DNN_TYPES[kind], shape, strides

    def cudnnSetConvolutionNdDescriptor(self, handle, rank, pads, strides, dilations, mode, kind):
        assert mode == 1 and kind in (0, 1)
        self.objects[handle] = [read(each, rank) for each in (pads, strides, dilations)]

    cudnnSetConvolutionMathType = _nothing

    def _rank_algorithms(self, handle, first, second, convolution, result, most, count, found):
        if self.objects[first][0] is ml_dtypes.bfloat16 and "bfloat16" in self.refused:
            return 3000
        ranked = (api.Algorithm * most).from_address(found)
        ranked[:3] = [
            api.Algorithm(at, status, 0, 0, fixed)
            for at, (status, fixed) in enumerate([(3000, 1), (0, 0), (0, 1)])
        ]
        put(count, 3, c_int)

    def _measure_workspace(self, handle, first, second, convolution, result, algorithm, size):
        put(size, 1000, c_size_t)

    cudnnGetConvolutionForwardAlgorithm_v7 = cudnnGetConvolutionBackwardDataAlgorithm_v7 = _rank_algorithms
    cudnnGetConvolutionBackwardFilterAlgorithm_v7 = _rank_algorithms
    cudnnGetConvolutionForwardWorkspaceSize = cudnnGetConvolutionBackwardDataWorkspaceSize = (
        _measure_workspace
    )
    cudnnGetConvolutionBackwardFilterWorkspaceSize = _measure_workspace

    def _convolve(
        self, roles, handle, alpha, a, a_at, b, b_at, convolution, algorithm, scratch, size, beta, c, c_at
    ):
        """`roles` says which of x, w and y the two operands and the result are."""
        arrays = {
            role: strided(at, *self.objects[each])
            for role, each, at in zip(roles, (a, b, c), (a_at, b_at, c_at))
        }
        x, w, y = map(arrays.get, "xwy")
        pads, strides, dilations = self.objects[convolution]
        wide, scalar = (
            (np.float64, ctypes.c_double) if x.dtype == np.float64 else (np.float32, ctypes.c_float)
        )
        assert (*read(alpha, 1, scalar), *read(beta, 1, scalar), algorithm, size) == (1, 0, 2, 1000)
        reach = zip(x.shape[2:], w.shape[2:], pads, strides, dilations)
        out = [
            1 + (extent + 2 * pad - (taps - 1) * gap - 1) // step for extent, taps, pad, step, gap in reach
        ]
        assert (
            y.shape == (len(x), len(w), *out) and x.shape[1] == w.shape[1] and x.dtype == w.dtype == y.dtype
        )
        inside = (..., *(slice(pad, pad + extent) for pad, extent in zip(pads, x.shape[2:])))

        def work():
            ctypes.memset(scratch, 0xFF, size)
            given = {
                role: np.zeros(each.shape, wide) if role == roles[2] else each.astype(wide)
                for role, each in arrays.items()
            }
            padded, filters, features = (
                np.pad(given["x"], [(0, 0)] * 2 + [(pad, pad) for pad in pads]),
                given["w"],
                given["y"],
            )
            space = "uvt"[: len(out)]
            for tap in np.ndindex(w.shape[2:]):
                steps = zip(tap, dilations, strides, out)
                window = padded[
                    ..., *(slice(at * gap, at * gap + (n - 1) * step + 1, step) for at, gap, step, n in steps)
                ]
                parts = {
                    "x": (window, f"nc{space}"),
                    "w": (filters[..., *tap], "kc"),
                    "y": (features, f"nk{space}"),
                }
                (left, first), (right, second), (total, wanted) = map(parts.get, roles)
                total += np.einsum(f"{first},{second}->{wanted}", left, right, optimize=True)
            arrays[roles[2]][...] = {"x": padded[inside], "w": filters, "y": features}[roles[2]]

        self.enqueue(self.objects[handle]["stream"], np.errstate(all="ignore")(work))

    cudnnConvolutionForward = functools.partialmethod(_convolve, "xwy")
    cudnnConvolutionBackwardData = functools.partialmethod(_convolve, "wyx")
    cudnnConvolutionBackwardFilter = functools.partialmethod(_convolve, "xyw")


def real(library, **more):
    """NVIDIA's own library, whether or not the emulator is installed. Skips the test if it is missing."""
    import pytest

    twin = api.Library(library.name, library.prototypes | more)
    try:
        twin._loaded = real_load(library.name)
    except ImportError:
        pytest.skip(f"the library {library.name} is not installed")
    return twin


def compile_with_nvrtc(sources):
    """For an H100, by the real NVRTC. One program of all of them takes much less time than one of each."""
    text = "".join(source.replace(" kernel(", f" kernel{at}(") for at, source in enumerate(sources))
    image = jit.cubin(jit.prelude() + text, (9, 0), real(api.nvrtc))
    assert all(f"kernel{at}\0".encode() in image for at in range(len(sources)))


@functools.cache
def install():
    """Put the emulator in the place of NVIDIA's libraries, for the rest of this process."""
    emulator = Emulator()
    api.load = emulator.library
    return emulator


if __name__ == "__main__":
    install()
    os.environ["HEADRACE_GPU"] = "1"
    sys.argv = sys.argv[1:]
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
