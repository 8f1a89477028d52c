"""From a kernel written in Python to machine code for either device.

`lowering` turns a kernel and the formulas that it calls into one flat Python function of real
scalars, with every conversion spelled out. Numba (`for_cpu`) and `cupyx.jit` (`for_gpu`) compile
that function, so neither library's own promotion rules can make the two devices disagree.
"""
