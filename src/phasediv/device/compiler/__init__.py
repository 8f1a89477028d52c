"""From a kernel written in Python to machine code for either device.

`lowering` turns a kernel and the formulas that it calls into one flat program of real scalars, with
every conversion spelled out, so no compiler's own promotion rules can make the two devices disagree.
`llvm_source` and `cuda_source` write that program in the language of LLVM and of NVRTC, and `for_cpu`
and `for_gpu` compile it.
"""
