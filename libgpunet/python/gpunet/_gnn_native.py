"""gpunet/gnn.h, as ctypes declarations."""

from ctypes import c_char_p, c_double, c_uint32, c_uint64, c_void_p

from ._native import Sized, declare, library

FROM_STORED, TO_STORED, FROM_NEW = range(3)
EDGE = [("node", "u4"), ("kind", "u4"), ("other", "i8")]
MODES = {"default": 0, "budget": 1, "exact": 2, "sample": 3}
STRATEGIES = {"auto": 0, "pull": 1, "partials": 2}
DEVICES = {"cpu": 0, "cuda": 1}


class Batch(Sized):
    _fields_ = (
        ("count", c_uint64),
        ("width", c_uint64),
        ("features", c_void_p),
        ("edge_count", c_uint64),
        ("edges", c_void_p),
        ("name_count", c_uint64),
        ("names", c_void_p),
    )


class Method(Sized):
    _fields_ = (
        ("mode", c_uint32),
        ("strategy", c_uint32),
        ("budget_percent", c_double),
        ("fanouts", c_void_p),
        ("fanout_count", c_uint64),
        ("seed", c_uint64),
    )


class Report(Sized):
    _fields_ = (
        ("mode", c_uint32),
        ("strategy", c_uint32),
        ("candidates", c_uint64),
        ("recomputed", c_uint64),
        ("edges", c_uint64),
        ("bytes_moved", c_uint64),
        ("queued_ns", c_uint64),
        ("compute_ns", c_uint64),
    )


class Info(Sized):
    _fields_ = (
        ("nodes", c_uint64),
        ("width", c_uint32),
        ("classes", c_uint32),
        ("layers", c_uint32),
        ("ranks", c_uint32),
        ("is_undirected", c_uint32),
        ("reserved", c_uint32),
        ("model", c_char_p),
        ("arithmetic", c_char_p),
        ("embeddings", c_char_p),
    )


class Options(Sized):
    _fields_ = (
        ("flags", c_uint32),
        ("reserved", c_uint32),
        ("aggregation", c_char_p),
        ("activation", c_char_p),
        ("method", c_void_p),
    )


declare(
    library,
    {
        "gnn_open": "i:psspp",
        "gnn_get_info": "i:pp",
        "gnn_infer": "i:ppppp",
        "gnn_follow": "i:p",
        "gnn_serve": "i:pp",
        "gnn_stop": "v:p",
        "gnn_close": "i:p",
        "gnn_client_connect": "i:spp",
        "gnn_client_get_info": "i:pp",
        "gnn_client_query": "i:pppipp",
        "gnn_client_close": "v:p",
    },
)
