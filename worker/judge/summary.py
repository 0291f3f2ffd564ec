"""Converts timing samples to the time breakdown, flags and message of a result."""

import statistics
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reference.redaction import redact_layer
from reference.result import DeviceWork, Flag, FlagKind, LayerTime
from reference.scoring import compute_tier_points
from reference.spec import Spec
from worker.judge.backend import Device
from worker.judge.timing import LayerSample, Samples

# The maximum number of float32 multiply-adds that a compute unit of any GPU starts per cycle.
_GPU_LANES = 128
# A core has two vector units, and may run at up to twice the clock that it reports.
_CPU_LANE_FACTOR = 4
# The time that the server may spend copying and sealing data in one call, apart from builds and kernels.
_MAX_SERVER_OVERHEAD_NS = 1e9


def compute_peak_flops(device: Device) -> float:
    lanes = _CPU_LANE_FACTOR * device.float_lanes if device.kind == "cpu" else _GPU_LANES
    return 2e6 * lanes * device.compute_units * device.clock_mhz


def _build_layer_time(layer: LayerSample, total_ns: int, device: Device) -> LayerTime:
    flops, report = layer.case.flops, layer.measurement.report
    # A faster kernel cannot be doing the layer's arithmetic, so no GFLOP/s figure is given for it.
    min_time_ns = 1e9 * flops / compute_peak_flops(device) if compute_peak_flops(device) else 0
    kernels = [
        DeviceWork(
            name=work.name,
            launches=work.launches,
            time_ms=work.time_ns / 1e6,
            share=work.time_ns / max(total_ns, 1),
            global_size=work.global_size,
            local_size=work.local_size,
            gflops=flops / max(work.time_ns, 1) if work.is_kernel and work.time_ns >= min_time_ns else None,
        )
        for work in report.work
    ]
    return LayerTime(
        name=layer.case.name,
        shape=layer.case.shape,
        kernel_ms=report.time_ns / 1e6,
        host_ms=layer.host_ns / 1e6,
        gflops=flops / max(report.time_ns, 1),
        host_assisted=layer.host_assisted,
        kernels=kernels,
    )


def _has_clock_mismatch(layer: LayerSample, device: Device) -> bool:
    """Return whether the device time exceeds the wall time, or is far below the server's busy time."""
    measurement, report = layer.measurement, layer.measurement.report
    busy_ns = measurement.server_cpu_ns / (device.compute_units if device.kind == "cpu" else 1)
    unexplained_ns = min(busy_ns, measurement.wall_ns) - report.build_ns - 2 * report.time_ns
    return report.time_ns > measurement.wall_ns or unexplained_ns > _MAX_SERVER_OVERHEAD_NS


def compute_flags(samples: Samples, device: Device) -> list[Flag]:
    median, messages = samples.median, {}
    if median.assisted_names:
        messages[FlagKind.HOST_ASSISTED] = f"The host program helps to compute {median.assisted_names}."
    floor_ns = (
        1e9 * sum(layer.case.flops for layer in median.layers) / (compute_peak_flops(device) or float("inf"))
    )
    if median.time_ns < floor_ns:
        messages[FlagKind.UNDER_FLOOR] = (
            f"The time is under {floor_ns / 1e6:.3g} ms, this device's floor for a direct float32 method."
        )
    mismatches = [
        any(_has_clock_mismatch(layer, device) for layer in sample.layers) for sample in samples.kept
    ]
    if statistics.mean(mismatches) > 0.5:
        messages[FlagKind.CLOCK_MISMATCH] = (
            "The device's event times are inconsistent with the judge's own clock."
        )
    if samples.disturbed:
        messages[FlagKind.DISTURBED] = "Another process was using the device, so the time may be too high."
    return [Flag(kind=kind, message=message) for kind, message in messages.items()]


def _format_message(spec: Spec, samples: Samples, time_ms: float) -> str:
    median = samples.median
    sentences = [f"Correct, in {time_ms:,.3f} ms."]
    if median.assisted_names:
        charge_note = (
            f", so its {median.host_ns / 1e6:,.3f} ms of CPU time are included" * spec.timing.charge_host
        )
        sentences.append(
            f"For {median.assisted_names}, your host code works on the input or output itself{charge_note}. "
            "Move that work (adding the bias, padding, transposing, unrolling, or testing values) into a "
            "kernel, and let the host only copy whole images."
        )
    return " ".join(sentences)


def _rename_cases(samples: Samples, names: Mapping[str, str]) -> Samples:
    def rename_layer(layer: LayerSample) -> LayerSample:
        return replace(layer, case=replace(layer.case, name=names.get(layer.case.name, layer.case.name)))

    kept = [replace(sample, layers=list(map(rename_layer, sample.layers))) for sample in samples.kept]
    return replace(samples, kept=kept)


def summarise_samples(
    spec: Spec, samples: Samples, device: Device, secret_names: Mapping[str, str]
) -> dict[str, Any]:
    """Return the `Result` fields of a correct submission. `secret_names` comes from the example cache."""
    is_secret = [layer.case.name in secret_names for layer in samples.median.layers]
    samples = _rename_cases(samples, secret_names)
    median, times_ms = samples.median, [sample.time_ns / 1e6 for sample in samples.kept]
    kernel_ms, host_ms = median.kernel_ns / 1e6, median.host_ns / 1e6
    time_ms = kernel_ms + host_ms
    layers = [_build_layer_time(layer, median.kernel_ns, device) for layer in median.layers]
    return {
        "message": _format_message(spec, samples, time_ms),
        "time_ms": time_ms,
        "kernel_ms": kernel_ms,
        "host_ms": host_ms,
        "samples_ms": times_ms,
        "discarded_ms": [sample.time_ns / 1e6 for sample in samples.discarded],
        "spread": (max(times_ms) - min(times_ms)) / (time_ms or 1),
        "layers": [
            LayerTime(**redact_layer(layer.model_dump())) if is_hidden else layer
            for layer, is_hidden in zip(layers, is_secret, strict=True)
        ],
        # Pages compare the peak with the speeds of all layers, and a secret one has none.
        "peak_gflops": None if any(is_secret) else compute_peak_flops(device) / 1e9 or None,
        "points": compute_tier_points(time_ms, spec.tiers),
        "flags": compute_flags(samples, device),
    }
