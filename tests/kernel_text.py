"""Kernels made from text, for tests that write many of them."""

import linecache
import math
import textwrap

import numpy as np

import lanewise as lw


def function_from(text, **names):
    """The function `loop` of `text`, which sees `math`, `np`, `lw` and `names`."""
    text = textwrap.dedent(text).lstrip("\n")
    file = f"<text {hash(text):x}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope = {"math": math, "np": np, "lw": lw, "__name__": "text", **names}
    exec(compile(text, file, "exec"), scope)
    return scope["loop"]


def kernel_from(text, signature, out_dtypes=None, **names):
    return lw.kernel(signature, out_dtypes=out_dtypes)(function_from(text, **names))
