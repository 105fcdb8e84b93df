"""The parts of XLA's foreign function interface that we use, from its `xla/ffi/api/c_api.h`.

Every structure but a scalar starts with its own size and a list of extensions. XLA only adds fields
at the end, and refuses a handler whose stated version it no longer supports.
"""

from ctypes import CFUNCTYPE, Structure, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

VERSION = (0, 3)
METADATA_EXTENSION = 1
CANCELLED, UNKNOWN = 1, 2


def _structure(name: str, **fields: Any) -> Any:
    head = [("struct_size", c_size_t), ("extension_start", c_void_p)]
    return type(name, (Structure,), {"_fields_": [*head, *fields.items()]})


Version = _structure("Version", major_version=c_int, minor_version=c_int)
Buffer = _structure("Buffer", dtype=c_int, data=c_void_p)
Buffers = _structure("Buffers", size=c_int64, types=c_void_p, items=c_void_p)
Attrs = _structure("Attrs", size=c_int64, types=c_void_p, names=c_void_p, items=c_void_p)
CallFrame = _structure(
    "CallFrame", api=c_void_p, ctx=c_void_p, stage=c_int, args=Buffers, rets=Buffers, attrs=Attrs
)
ErrorArgs = _structure("ErrorArgs", message=c_char_p, errc=c_int)
Api = _structure(
    "Api", api_version=Version, internal_api=c_void_p, error_create=CFUNCTYPE(c_void_p, c_void_p)
)


class Scalar(Structure):
    _fields_ = (("dtype", c_int), ("value", c_void_p))


class MetadataExtension(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("type", c_int),
        ("next", c_void_p),
        ("metadata", c_void_p),
    )


class Metadata(Structure):
    _fields_ = (("struct_size", c_size_t), ("api_version", Version), ("traits", c_int))
