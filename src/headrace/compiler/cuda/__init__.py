"""The back end for NVIDIA GPUs: kernels written as CUDA, and plans replayed as CUDA graphs."""
