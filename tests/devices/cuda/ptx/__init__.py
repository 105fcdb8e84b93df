"""Runs what NVRTC's optimiser makes of generated CUDA, behind the real launch code.

It interprets the PTX, and fails on a stray or misaligned access, on lanes that part ways, on a
data race and on an instruction that it does not know. The last step to a GPU's own machine code,
`ptxas`, is not covered.
"""

from functools import lru_cache

from emulator import KernelFault, StandIn

from ptx.machine import Kernel
from ptx.parse import parse


@lru_cache(256)
def _kernel(source, name):
    # This imports CuPy, which must wait until `driver` has had its turn.
    from lanewise._devices.cuda import nvrtc

    return Kernel(parse(nvrtc.compile_for(source, "compute_90").ptx.decode()), name)


class Interpreter(StandIn):
    def run(self, source, name, blocks, threads, arguments, spans):
        try:
            _kernel(source, name).launch(blocks, threads, arguments, spans)
        except KernelFault as fault:
            fault.add_note(source)
            raise
