"""The C interfaces of CUDA's driver, NVRTC, cuBLAS and cuDNN. No other module loads a library of NVIDIA's.

Functions, constants and structures keep the names that the headers of CUDA 13 and cuDNN 9 give them.
"""

from __future__ import annotations

import ctypes
import enum
import importlib.util
from ctypes import c_char_p, c_float, c_int, c_longlong, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any, NoReturn

from headrace.core import errors
from headrace.core.extras import MissingExtra, how_to_install

# A letter for each parameter: pointer or handle, int or enum, unsigned, size or device address, long long.
LETTERS = {"p": c_void_p, "i": c_int, "u": c_uint, "z": c_size_t, "q": c_longlong}

_DRIVER = {
    "cuInit": "u",
    "cuGetErrorName": "ip",
    "cuDriverGetVersion": "p",
    "cuDeviceGet": "pi",
    "cuDeviceGetName": "pii",
    "cuDeviceGetAttribute": "pii",
    "cuDevicePrimaryCtxRetain": "pi",
    "cuCtxSetCurrent": "p",
    "cuCtxSynchronize": "",
    "cuStreamCreate": "pu",
    "cuStreamSynchronize": "p",
    "cuStreamWaitEvent": "ppu",
    "cuStreamBeginCapture_v2": "pi",
    "cuStreamEndCapture": "pp",
    "cuEventCreate": "pu",
    "cuEventRecord": "pp",
    "cuMemAlloc_v2": "pz",
    "cuMemFree_v2": "z",
    "cuMemHostAlloc": "pzu",
    "cuMemcpyHtoDAsync_v2": "zpzp",
    "cuMemcpyDtoHAsync_v2": "pzzp",
    "cuMemcpyDtoDAsync_v2": "zzzp",
    "cuModuleLoadData": "pp",
    "cuModuleGetFunction": "ppp",
    "cuLaunchKernel": "puuuuuuuppp",
    "cuGraphCreate": "pu",
    "cuGraphDestroy": "p",
    "cuGraphAddKernelNode_v2": "pppzp",
    "cuGraphAddChildGraphNode": "pppzp",
    "cuGraphAddEmptyNode": "pppz",
    "cuGraphAddNode_v2": "ppppzp",
    "cuGraphConditionalHandleCreate": "pppuu",
    "cuGraphInstantiateWithFlags": "ppz",
    "cuGraphLaunch": "pp",
    "cuGraphExecDestroy": "p",
}
_NVRTC = {
    "nvrtcVersion": "pp",
    "nvrtcCreateProgram": "pppipp",
    "nvrtcCompileProgram": "pip",
    "nvrtcGetProgramLogSize": "pp",
    "nvrtcGetProgramLog": "pp",
    "nvrtcGetCUBINSize": "pp",
    "nvrtcGetCUBIN": "pp",
    "nvrtcDestroyProgram": "p",
}
_CUBLAS = {
    "cublasCreate_v2": "p",
    "cublasSetStream_v2": "pp",
    "cublasSetWorkspace_v2": "ppz",
    "cublasSetMathMode": "pi",
    "cublasGemmEx": "piiiii" + "p" + "pii" + "pii" + "p" + "pii" + "ii",
    "cublasGemmStridedBatchedEx": "piiiii" + "p" + "piiq" + "piiq" + "p" + "piiq" + "iii",
}
_CUDNN = {
    "cudnnCreate": "p",
    "cudnnSetStream": "pp",
    "cudnnCreateTensorDescriptor": "p",
    "cudnnCreateFilterDescriptor": "p",
    "cudnnCreateConvolutionDescriptor": "p",
    "cudnnSetTensorNdDescriptor": "piipp",
    "cudnnSetFilterNdDescriptor": "piiip",
    "cudnnSetConvolutionNdDescriptor": "pipppii",
    "cudnnSetConvolutionMathType": "pi",
    "cudnnGetConvolutionForwardAlgorithm_v7": "pppppipp",
    "cudnnGetConvolutionBackwardDataAlgorithm_v7": "pppppipp",
    "cudnnGetConvolutionBackwardFilterAlgorithm_v7": "pppppipp",
    "cudnnGetConvolutionForwardWorkspaceSize": "pppppip",
    "cudnnGetConvolutionBackwardDataWorkspaceSize": "pppppip",
    "cudnnGetConvolutionBackwardFilterWorkspaceSize": "pppppip",
    "cudnnConvolutionForward": "pppppppipzppp",
    "cudnnConvolutionBackwardData": "pppppppipzppp",
    "cudnnConvolutionBackwardFilter": "pppppppipzppp",
}


class Code(enum.IntEnum):
    """Members with equal values are aliases, which `__members__` still lists."""

    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NO_DEVICE = 100
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
    CU_STREAM_NON_BLOCKING = 1
    CU_STREAM_CAPTURE_MODE_RELAXED = 2
    CU_EVENT_DISABLE_TIMING = 2
    CU_MEMHOSTALLOC_DEVICEMAP = 2
    CU_GRAPH_NODE_TYPE_CONDITIONAL = 13
    CU_GRAPH_COND_TYPE_IF = 0
    CU_GRAPH_COND_TYPE_WHILE = 1
    CUDA_R_32F = 0
    CUDA_R_64F = 1
    CUDA_R_16F = 2
    CUDA_R_16BF = 14
    CUBLAS_STATUS_ALLOC_FAILED = 3
    CUBLAS_OP_N = 0
    CUBLAS_OP_T = 1
    CUBLAS_COMPUTE_32F = 68
    CUBLAS_COMPUTE_64F = 70
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77
    CUBLAS_GEMM_DEFAULT = -1
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
    CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 4004
    CUDNN_DATA_FLOAT = 0
    CUDNN_DATA_DOUBLE = 1
    CUDNN_DATA_HALF = 2
    CUDNN_DATA_BFLOAT16 = 9
    CUDNN_TENSOR_NHWC = 1
    CUDNN_CROSS_CORRELATION = 1
    CUDNN_DEFAULT_MATH = 0
    CUDNN_TENSOR_OP_MATH = 1
    CUDNN_FMA_MATH = 3
    CUDNN_DETERMINISTIC = 1


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2"""

    _fields_ = (
        ("func", c_void_p),
        ("gridDimX", c_uint),
        ("gridDimY", c_uint),
        ("gridDimZ", c_uint),
        ("blockDimX", c_uint),
        ("blockDimY", c_uint),
        ("blockDimZ", c_uint),
        ("sharedMemBytes", c_uint),
        ("kernelParams", c_void_p),
        ("extra", c_void_p),
        ("kern", c_void_p),
        ("ctx", c_void_p),
    )


class Conditional(ctypes.Structure):
    """CUDA_CONDITIONAL_NODE_PARAMS"""

    _fields_ = (
        ("handle", ctypes.c_uint64),
        ("type", c_int),
        ("size", c_uint),
        ("phGraph_out", ctypes.POINTER(c_void_p)),
        ("ctx", c_void_p),
    )


class GraphNode(ctypes.Structure):
    """CUgraphNodeParams"""

    _fields_ = (
        ("type", c_int),
        ("reserved0", c_int * 3),
        ("conditional", Conditional),
        ("_rest_of_union", c_longlong * 25),
        ("reserved2", c_longlong),
    )


class Algorithm(ctypes.Structure):
    """cudnnConvolutionFwdAlgoPerf_t cudnnConvolutionBwdDataAlgoPerf_t cudnnConvolutionBwdFilterAlgoPerf_t"""

    _fields_ = (
        ("algo", c_int),
        ("status", c_int),
        ("time", c_float),
        ("memory", c_size_t),
        ("determinism", c_int),
        ("mathType", c_int),
        ("reserved", c_int * 3),
    )


# Each library's file, after those that it will look for by name.
_FILES = {
    "nvrtc": ["libnvrtc.so.13"],
    "cublas": ["libcublasLt.so.13", "libcublas.so.13"],
    "cudnn": ["libnvrtc.so.13", "libcublasLt.so.13", "libcudnn.so.9"],
}


def load(name: str) -> Any:
    """A shared library, from NVIDIA's wheels or else from wherever the system finds it."""
    if name == "cuda":
        return ctypes.CDLL("libcuda.so.1")
    wheels = importlib.util.find_spec("nvidia")
    roots = list((wheels and wheels.submodule_search_locations) or ())

    def in_wheels(pattern: str) -> list[Path]:
        return [path for root in roots for path in Path(root).glob(f"*/lib/{pattern}")]

    try:
        for path in in_wheels("libnvrtc-builtins.so.13.*"):
            ctypes.CDLL(str(path))
        return [ctypes.CDLL(str(next(iter(in_wheels(file)), file))) for file in _FILES[name]][-1]
    except OSError as error:
        message = f"Running on a GPU needs the library {name} ({error}). {how_to_install('gpu')}"
        raise MissingExtra(message) from None


class Library:
    """Its functions are attributes. A failure raises an OpError, whose `status` is the library's own."""

    def __init__(self, name: str, prototypes: dict[str, str], out_of_memory: int | None = None) -> None:
        self.name, self.prototypes, self._out_of_memory = name, prototypes, out_of_memory
        self._loaded: Any = None

    def __getattr__(self, name: str) -> Any:
        if name not in self.prototypes:
            raise AttributeError(name)
        self._loaded = self._loaded or load(self.name)
        function = getattr(self._loaded, name)
        function.argtypes = [LETTERS[letter] for letter in self.prototypes[name]]
        function.errcheck = lambda status, *_: status and self._fail(name, status)
        setattr(self, name, function)
        return function

    def _fail(self, function: str, status: int) -> NoReturn:
        text = c_char_p()
        if self is driver and function != "cuGetErrorName":
            self.cuGetErrorName(status, ctypes.byref(text))
        kind = errors.ResourceExhaustedError if status == self._out_of_memory else errors.InternalError
        error: Any = kind(
            None, None, f"{function} failed with {(text.value or b'status %d' % status).decode()}."
        )
        error.status = status
        raise error


driver = Library("cuda", _DRIVER, Code.CUDA_ERROR_OUT_OF_MEMORY)
nvrtc = Library("nvrtc", _NVRTC)
cublas = Library("cublas", _CUBLAS, Code.CUBLAS_STATUS_ALLOC_FAILED)
cudnn = Library("cudnn", _CUDNN, Code.CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)


def made(function: Any, *arguments: Any, kind: Any = c_void_p) -> int:
    """What a function writes through its first parameter."""
    result = kind()
    function(ctypes.byref(result), *arguments)
    return result.value or 0


def answer(function: Any, *arguments: Any, kind: Any = c_void_p) -> int:
    """What a function writes through its last parameter."""
    result = kind()
    function(*arguments, ctypes.byref(result))
    return result.value or 0


def array(kind: Any, items: Any) -> Any:
    """A C array."""
    return (kind * len(items))(*items)
