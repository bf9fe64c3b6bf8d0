"""Network architectures, with no training loop and no file I/O.

The attribute names of submodules, parameters and persistent buffers are keys in stored weights.
"""
