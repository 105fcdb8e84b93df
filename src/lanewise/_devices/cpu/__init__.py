"""Runs programs on the CPU: lowering to LLVM, lanes, threads and the disk cache."""
