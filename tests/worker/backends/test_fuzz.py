"""Fuzz tests of the device server's protocol. Set FUZZ_SEEDS=200 for a longer run."""

import os
import random
import socket
import struct
from collections import Counter

import pytest

from worker.backends.opencl.server.exports import EXPORTS
from worker.device.connection import INSTRUCTION_STRUCT, REQUEST_STRUCT, WORD_MASK, Opcode, pack_words

FUNCTION_INDICES = {export.name: index for index, export in enumerate(EXPORTS)}
SHARED_ADDRESS = 0x7000_0000_0000
SOURCE = b"__kernel void k(__global float *x, __local float *t, int n, image2d_t i, sampler_t s) {}"
SMALL_WORDS = [0, 0, 0, 1, 1, 1, 2, 3, 4, 8, 16, 32, 64, 4096]
EXTREME_WORDS = [
    WORD_MASK,
    WORD_MASK - 3,
    1 << 63,
    (1 << 63) - 1,
    1 << 32,
    (1 << 32) - 1,
    1 << 40,
    SHARED_ADDRESS,
    SHARED_ADDRESS - 4,
]


class FakeHost:
    """Implements the client's side of the protocol, with simulated host memory."""

    def __init__(self, connection, seed):
        self.connection, self.random = connection, random.Random(seed)
        self.memory, self.handles, self.written = {}, [], b""

    def draw_word(self):
        sample = self.random.random()
        if sample < 0.15 and self.handles:
            return self.random.choice(self.handles)
        if sample < 0.25:
            return self.random.randrange(0x900, 0x1290)  # the range of OpenCL's constants
        return self.random.choice(EXTREME_WORDS if sample < 0.35 else SMALL_WORDS)

    def store_bytes(self, data):
        self.memory[address := 0x10000 * (len(self.memory) + 1)] = data
        return address

    def receive_bytes(self, size):
        data = self.connection.recv(size, socket.MSG_WAITALL) if size else b""
        assert len(data) == size, "the server closed the connection"
        return data

    def send_request(self, name, *arguments):
        self.connection.sendall(
            REQUEST_STRUCT.pack(
                FUNCTION_INDICES[name], SHARED_ADDRESS, *arguments, *[0] * (14 - len(arguments))
            )
        )
        while True:
            opcode, a, b, *_ = INSTRUCTION_STRUCT.unpack(self.receive_bytes(INSTRUCTION_STRUCT.size))
            if opcode == Opcode.RETURN:
                return struct.unpack("q", pack_words(a))[0], b
            if opcode == Opcode.READ:
                random_bytes = pack_words(*(self.draw_word() for _ in range(min(b // 8 + 1, 16))))
                self.connection.sendall(self.memory.get(a, random_bytes).ljust(b, b"\0")[:b])
            elif opcode == Opcode.READ_STRING:
                text = self.memory.get(a, self.random.randbytes(3))[:b]
                self.connection.sendall(pack_words(len(text)) + text)
            elif opcode == Opcode.WRITE:
                self.written = self.receive_bytes(b)
            elif opcode in (Opcode.COPY, Opcode.ALLOCATE):
                self.connection.sendall(pack_words(self.draw_word()))

    def create_handle(self, name, *arguments):
        status, handle = self.send_request(name, *arguments)
        assert status == 0, name
        self.handles.append(handle or struct.unpack("Q", self.written)[0])
        return self.handles[-1]

    def list_valid_calls(self):
        """Return valid calls to use as mutation seeds. No kernel is launched, so none can hang."""
        store = self.store_bytes
        device = self.create_handle("clGetDeviceIDs", 0, 0xFFFFFFFF, 1, 8, 0)
        context = self.create_handle("clCreateContext", 0, 1, store(pack_words(device)), 0, 0)
        queue = self.create_handle("clCreateCommandQueue", context, device, 2)
        a, b = (self.create_handle("clCreateBuffer", context, 0, 8192, 0) for _ in range(2))
        image_format, descriptor = (
            store(struct.pack("2I", 0x10B5, 0x10DE)),
            store(pack_words(0x10F1, 4, 4, 0, 0, 0, 0, 0, 0)),
        )
        image, other_image = (
            self.create_handle("clCreateImage", context, 0, image_format, descriptor, 0) for _ in range(2)
        )
        sampler = self.create_handle("clCreateSampler", context, 0, 0x1130, 0x1140)
        program = self.create_handle(
            "clCreateProgramWithSource", context, 1, store(pack_words(store(SOURCE))), 0
        )
        assert self.send_request("clBuildProgram", program)[0] == 0
        kernel = self.create_handle("clCreateKernel", program, store(b"k"))
        event = self.create_handle("clEnqueueMarker", queue, 8)
        zero, region = store(pack_words(0, 0, 0)), store(pack_words(4, 2, 1))
        return [
            ("clCreateBuffer", context, 32, 4096, SHARED_ADDRESS),
            ("clCreateSubBuffer", a, 0, 0x1220, store(pack_words(4096, 64))),
            ("clCreateImage", context, 32, image_format, descriptor, SHARED_ADDRESS),
            ("clCreateImage3D", context, 0, image_format, 2, 2, 2, 0, 0, 0),
            ("clCreateCommandQueueWithProperties", context, device, store(pack_words(0, 0))),
            ("clCreateSamplerWithProperties", context, 0),
            (
                "clCreateProgramWithBinary",
                context,
                1,
                store(pack_words(device)),
                store(pack_words(64)),
                store(pack_words(8)),
                8,
            ),
            ("clGetSupportedImageFormats", context, 1, 0x10F1, 4, 8, 8),
            ("clCloneKernel", kernel),
            *(
                ("clSetKernelArg", kernel, index, 8, store(pack_words(handle)))
                for index, handle in ((0, a), (3, image), (4, sampler))
            ),
            ("clSetKernelArg", kernel, 1, 16, 0),
            ("clSetKernelArg", kernel, 2, 4, 8),
            (
                "clEnqueueNDRangeKernel",
                queue,
                kernel,
                3,
                zero,
                region,
                region,
                1,
                store(pack_words(event)),
                8,
            ),
            *(
                (f"clEnqueue{direction}Buffer", queue, a, 1, 0, 4096, SHARED_ADDRESS)
                for direction in ("Read", "Write")
            ),
            *(
                (f"clEnqueue{direction}BufferRect", queue, a, 1, zero, zero, region, 8, 16, 16, 32, 8)
                for direction in ("Read", "Write")
            ),
            *(
                (f"clEnqueue{direction}Image", queue, image, 1, zero, region, 0, 0, SHARED_ADDRESS)
                for direction in ("Read", "Write")
            ),
            ("clEnqueueCopyBuffer", queue, a, b, 0, 0, 64),
            ("clEnqueueCopyBufferRect", queue, a, b, zero, zero, region),
            ("clEnqueueCopyImage", queue, image, other_image, zero, zero, region),
            ("clEnqueueCopyImageToBuffer", queue, image, a, zero, region, 0),
            ("clEnqueueCopyBufferToImage", queue, a, image, 0, zero, region),
            ("clEnqueueFillBuffer", queue, a, 8, 4, 0, 64),
            ("clEnqueueFillImage", queue, image, 8, zero, region),
            ("clEnqueueMapBuffer", queue, a, 1, 3, 0, 64),
            ("clEnqueueMapImage", queue, image, 1, 3, zero, region, 8, 8),
            ("clEnqueueUnmapMemObject", queue, a, 1),
            ("clSetEventCallback", event, 0, 8, 8),
            ("clGetDeviceInfo", device, 0x102B, 4096, 8, 8),
            ("clGetProgramInfo", program, 0x1166, 4096, 8, 8),
            ("clGetProgramBuildInfo", program, device, 0x1183, 4096, 8, 8),
            ("clGetKernelArgInfo", kernel, 0, 0x1196, 4096, 8, 8),
            ("clGetKernelWorkGroupInfo", kernel, device, 0x11B0, 4096, 8, 8),
            ("clGetImageInfo", image, 0x1110, 4096, 8, 8),
        ]


def attach_host(execution_session, seed):
    host_socket, server_socket = socket.socketpair()
    with server_socket:
        execution_session.server.attach_host(
            server_socket,
            execution_session.workspace.hosts_directory,
            timed_input_bytes=8192 if seed % 3 else None,
            sealed=seed % 3 == 1,
            skip_kernels=True,
        )
    return FakeHost(host_socket, seed)


@pytest.mark.timeout(3600)
def test_mutated_calls_get_a_response(execution_session):
    outcomes = Counter()
    for seed in range(int(os.environ.get("FUZZ_SEEDS", 10))):
        host = attach_host(execution_session, seed)
        with host.connection:
            seed_calls = host.list_valid_calls()
            for _ in range(1500):
                name, *arguments = host.random.choice(seed_calls)
                if host.random.random() < 0.2:
                    name, arguments = host.random.choice(EXPORTS).name, [host.random.choice(host.handles)]
                arguments += [0] * (EXPORTS[FUNCTION_INDICES[name]].parameter_count - len(arguments))
                for _ in range(host.random.randrange(4)):
                    arguments[host.random.randrange(len(arguments))] = host.draw_word()
                try:
                    status, result = host.send_request(name, *arguments)
                except (AssertionError, ConnectionError):
                    print(
                        seed,
                        name,
                        arguments,
                        execution_session.server.process.drain_output(),
                        execution_session.output,
                    )
                    execution_session.server.fetch_report()
                    raise
                outcomes["accepted" if status == 0 else "rejected"] += 1
                host.handles += [result] * (result >> 60 == 1)
            assert not execution_session.server.fetch_report().has_protocol_error
        execution_session.server.detach_host()
    assert min(outcomes["accepted"], outcomes["rejected"]) > outcomes.total() / 5
    assert execution_session.server.run_probe() > 0


def test_random_bytes_end_only_the_session(execution_session):
    for seed in range(50):
        host = attach_host(execution_session, seed)
        with host.connection:
            size = host.random.choice(
                [1, REQUEST_STRUCT.size - 1, REQUEST_STRUCT.size, 3 * REQUEST_STRUCT.size + 5]
            )
            host.connection.sendall(host.random.randbytes(size))
            host.connection.shutdown(socket.SHUT_WR)
            assert host.connection.recv(1) == b""
        assert execution_session.server.fetch_report().has_protocol_error == (size >= REQUEST_STRUCT.size)
        execution_session.server.detach_host()
