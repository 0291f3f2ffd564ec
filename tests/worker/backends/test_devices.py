"""Choosing and naming devices, with the properties that each vendor's driver reports."""

from types import SimpleNamespace

import pyopencl as cl
import pytest

from worker.backends.opencl.server import driver


def create_device(name, compute_units, *, kind=cl.device_type.GPU, is_integrated=False, board_name=None):
    return SimpleNamespace(
        name=name,
        type=kind,
        max_compute_units=compute_units,
        host_unified_memory=int(is_integrated),
        extensions="cl_khr_fp64" if board_name is None else "cl_khr_fp64 cl_amd_device_attribute_query",
        board_name_amd=board_name,
    )


def test_discrete_gpus_come_before_integrated_gpus_and_cpus(monkeypatch):
    devices = [
        create_device("CPU", 128, kind=cl.device_type.CPU, is_integrated=True),
        create_device("Iris Xe", 96, is_integrated=True),
        create_device("RTX 3050", 20),
        create_device("RTX 3060", 28),
    ]
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=lambda: devices)])
    assert [device.name for device in driver.list_devices()] == ["RTX 3060", "RTX 3050", "Iris Xe", "CPU"]


@pytest.mark.parametrize(
    ("name", "board_name", "expected"),
    [
        ("gfx1100", "Radeon RX 7900 XT", "Radeon RX 7900 XT (gfx1100)"),
        ("gfx1100", "Radeon RX 7900 XTX", "Radeon RX 7900 XTX (gfx1100)"),
        ("gfx1100", "", "gfx1100"),
        ("NVIDIA H200 ", None, "NVIDIA H200"),
    ],
)
def test_amd_cards_with_one_instruction_set_have_different_names(name, board_name, expected):
    assert driver.get_model_name(create_device(name, 48, board_name=board_name)) == expected
