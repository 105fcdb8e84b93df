"""Replaces the functions that a Cython module exports to other compiled modules."""

import ctypes
import re

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_TYPES = {
    "PyObject *": ctypes.py_object,
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "size_t": ctypes.c_size_t,
    "intptr_t": ctypes.c_ssize_t,
}


def replace_functions(module, methods, on_error):
    """Each that `methods` has too. Only modules that are imported afterwards see the change."""
    for name in module.__pyx_capi__.keys() & dir(methods):
        signature = _capsule_name(module.__pyx_capi__[name])
        callback = _callback(getattr(methods, name), signature.decode(), on_error)
        # A capsule holds bare pointers, and CuPy frees memory while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((callback, signature)))
        address = ctypes.cast(callback, ctypes.c_void_p)
        module.__pyx_capi__[name] = _new_capsule(address, signature, None)
        setattr(module, name, getattr(methods, name))


def _callback(function, signature, on_error):
    result, listed = re.fullmatch(r"(.*?) ?\((.*)\)", signature).groups()
    # What follows a `cpdef` function's own parameters is Cython's.
    own = [text for text in listed.split(", ") if text != "void" and "__pyx" not in text]

    def guarded(*arguments):
        try:
            return function(*arguments)
        except BaseException:
            on_error()
            return 0

    return ctypes.PYFUNCTYPE(_TYPES[result], *map(_TYPES.get, own))(guarded)
