"""Runs small Python loops as machine code, for the few steps that numpy cannot do quickly.

numba compiles them. But importing numba and loading from its own cache take half a second, which is longer than a small
job's whole work. So the machine code is cached as a plain object file, which a later process loads without numba.
"""
