"""Sockets, buffers and codecs, on loopback."""

import array
import ctypes
import gc
import os
import select
import threading
import weakref

import numpy as np
import pytest
from ranks import interrupt_soon, isolated

import gpunet

LARGE = 1 << 20


def connected():
    with gpunet.listen("127.0.0.1:0") as listener:
        return gpunet.connect(listener.address), listener.accept()


@isolated
def test_messages_keep_their_bytes_and_boundaries():
    near, far = connected()
    dates = np.arange(5).astype("datetime64[s]")
    messages = [b"", b"hello", array.array("i", [1, 2]), np.float64(3), np.zeros((0, 3)), dates]
    for message in messages:
        near.send(message)
    for message in messages:
        assert far.recv() == (message if isinstance(message, bytes) else message.tobytes())
    sent, room = np.random.default_rng(0).random(LARGE), np.zeros(LARGE + 1)
    request = near.isend(sent)
    assert far.recv_into(room) == sent.nbytes
    request.wait()
    assert (room[:-1] == sent).all() and room[-1] == 0
    assert near.info.backend == "udp" and near.info.bytes_acked >= sent.nbytes
    near.close()
    with pytest.raises(gpunet.PeerClosed):
        far.recv()
    with pytest.raises(gpunet.Error, match="closed"):
        near.send(b"late")


@isolated
def test_a_timeout_an_interrupt_or_a_small_buffer_loses_no_message():
    near, far = connected()
    buffer = bytearray(2)
    with pytest.raises(TimeoutError, match=r"127\.0\.0\.1"):
        far.recv_into(buffer, timeout=0.01)
    interrupt_soon()
    with pytest.raises(KeyboardInterrupt):
        far.recv_into(buffer)
    near.send(b"kept")
    with pytest.raises(gpunet.MessageSize, match="4 bytes"):
        far.recv_into(buffer)
    assert far.recv() == b"kept" and buffer == bytes(2)


@isolated
def test_an_interrupted_request_never_touches_its_buffer_again():
    near, far = connected()
    buffer = np.zeros(LARGE, np.uint8)
    request = far.irecv(buffer)
    assert not request.poll(0.01)
    interrupt_soon()
    with pytest.raises(KeyboardInterrupt):
        request.wait()
    assert request.poll()
    with pytest.raises(ConnectionError, match="KeyboardInterrupt"):
        near.send(np.ones(LARGE, np.uint8))
    assert not buffer.any()


@isolated
def test_accept_and_join_can_be_interrupted():
    listener = gpunet.listen("127.0.0.1:0")
    for wait in (listener.accept, lambda: gpunet.join_id(gpunet.create_id("127.0.0.1"), 0, 2)):
        interrupt_soon()
        with pytest.raises(KeyboardInterrupt):
            wait()
    with gpunet.connect(listener.address) as near, listener.accept() as far:
        near.send(b"still works")
        assert far.recv() == b"still works"


@isolated
def test_a_dropped_request_keeps_its_buffer_until_it_has_ended():
    near, far = connected()
    buffer = np.ones(LARGE)
    alive = weakref.ref(buffer)
    near.isend(buffer)
    del buffer
    gc.collect()
    assert alive() is not None
    assert np.frombuffer(far.recv()).sum() == LARGE
    near.close()
    assert alive() is None
    room = bytearray(4)
    connected()[0].irecv(room)
    with pytest.raises(BufferError):
        room.clear()


@isolated
def test_a_batch_runs_side_by_side_and_suits_an_event_loop():
    near, far = connected()
    out, first, second = np.arange(LARGE), np.zeros(LARGE, int), bytearray(9)
    request = gpunet.submit(
        sends=[(near, out), (far, b"abc")], receives=[(far, first), (near, second)]
    )
    while not request.poll():
        assert select.select([request], [], [], 10)[0]
    assert request.lengths == [out.nbytes, 3, out.nbytes, 3]
    assert (first == out).all() and second[:3] == b"abc"


@isolated
def test_closing_wakes_a_thread_that_receives():
    near, _far = connected()
    threading.Timer(0.1, near.close).start()
    with pytest.raises(gpunet.Error, match="closed"):
        near.recv()


@isolated
def test_a_forked_child_leaves_its_parents_socket_alone():
    near, far = connected()
    if (child := os.fork()) == 0:
        try:
            near.close()
            near.send(b"child")
        except gpunet.Error as error:
            os._exit("forked" not in str(error))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    near.send(b"parent")
    assert far.recv() == b"parent"


@isolated
def test_bad_arguments_name_their_cause():
    near, _far = connected()
    with gpunet.listen("127.0.0.1:0") as listener:
        for call, kind, text in (
            (lambda: near.send("text"), TypeError, "not str"),
            (lambda: near.send(np.zeros((4, 4)).T), ValueError, "contiguous"),
            (lambda: near.send(np.array([None])), TypeError, "Python objects"),
            (lambda: near.recv_into(b"fixed"), ValueError, "read-only"),
            (lambda: near.recv(timeout=-2), ValueError, "timeout"),
            (lambda: gpunet.connect("no port"), gpunet.InvalidArgument, "no port"),
            (
                lambda: gpunet.connect(listener.address.split("/")[0] + "/7"),
                ConnectionError,
                "127.0.0.1",
            ),
            (lambda: gpunet.Endpoint(backend="pigeon"), ValueError, "pigeon"),
            (lambda: gpunet.Codec("int7"), ValueError, "int7"),
        ):
            with pytest.raises(kind, match=text):
                call()
    near.check()


@isolated
def test_an_endpoint_outlives_its_handle():
    with gpunet.Endpoint(backend="udp", interface="lo", paths=3) as endpoint:
        listener = gpunet.listen("127.0.0.1:0", endpoint=endpoint)
        near = gpunet.connect(listener.address, endpoint=endpoint)
    near.send(b"x")
    assert listener.accept().recv() == b"x" and near.info.paths == 3


@isolated
def test_codecs_round_trip():
    values, decoded = np.random.default_rng(0).normal(size=(2, 9999)).astype(np.float32)
    for name, tolerance, ratio in (
        ("lossless", 0, 0.9),
        ("int8", 0.02, 3.5),
        ("abs:1e-2", 0.01, 2),
    ):
        codec = gpunet.Codec(name, np.float32)
        codec.decode_into(encoded := codec.encode(values), decoded)
        assert abs(decoded - values).max() <= tolerance and len(encoded) < values.nbytes / ratio
    with pytest.raises(gpunet.Error):
        codec.decode_into(encoded[:10], decoded)
    with pytest.raises(gpunet.MessageSize):
        codec.encode_into(values, bytearray(10))
    with pytest.raises(TypeError, match="float64"):
        codec.encode(np.zeros(3))


class DeviceArray:
    """Floats on the driver's test double, where the host faults if it touches them."""

    def __init__(self, driver, values):
        self.driver, self.count, self.address = driver, len(values), ctypes.c_void_p()
        assert driver.cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(values.nbytes)) == 0
        assert (
            driver.cuMemcpyAsync(self.address, values.ctypes, ctypes.c_size_t(values.nbytes), None)
            == 0
        )
        self.__cuda_array_interface__ = {
            "data": (self.address.value, False),
            "shape": values.shape,
            "typestr": "<f4",
            "stream": 1,
            "version": 3,
        }
        self.values = values

    def read(self):
        values = np.zeros(self.count, np.float32)
        assert (
            self.driver.cuMemcpyAsync(
                values.ctypes, self.address, ctypes.c_size_t(values.nbytes), None
            )
            == 0
        )
        assert self.driver.cuStreamSynchronize(None) == 0
        return values


@isolated
def test_cuda_arrays_move_on_a_stream_and_on_none():
    driver = ctypes.CDLL(f"{os.environ['GPUNET_BUILD']}/tests/gpu/double/libcuda.so.1")
    context = ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    near, far = connected()
    values = np.arange(LARGE, dtype=np.float32)
    for stream in (None, 0):
        source, target = DeviceArray(driver, values), DeviceArray(driver, 0 * values)
        try:
            gpunet.submit(sends=[(near, source)], receives=[(far, target)], stream=stream).wait()
        except gpunet.Unsupported:
            assert stream == 0, "only streams need a build with kernels"
            return
        assert (target.read() == values).all()
    with pytest.raises(ValueError, match="on a GPU"):
        gpunet.Codec("int8").encode(source)
