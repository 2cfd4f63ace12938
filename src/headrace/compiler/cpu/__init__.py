"""The CPU back end: kernels written as LLVM IR, and the native code that runs a plan."""
