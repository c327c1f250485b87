"""Each driver's device figures, awake and asleep."""

import errno

import pytest

from accelscope.host import files as host_files
from accelscope.model.absent import Reason
from accelscope.model.reading import CardReading
from drm.bench import SECOND, Bench, reason, refused, rows
from drm.tree import Files, Tree, fdinfo, hang, write

LOAD = "cores_utilization_percent"
GIB = 2**30
LINK = {"current_link_speed": "16.0 GT/s PCIe", "current_link_width": 16}
VRAM = {"mem_info_vram_total": 16 * GIB, "mem_info_vram_used": 4 * GIB}
GTT = {"mem_info_gtt_total": 32 * GIB, "mem_info_gtt_used": GIB}


def hwmon(number: int = 3, **files: object) -> dict[str, object]:
    return {f"hwmon/hwmon{number}/{name}": value for name, value in files.items()}


def assert_figures(reading: CardReading, **expected: object) -> None:
    for name, value in expected.items():
        found = reading.figures[name]
        assert (reason(found) if isinstance(value, Reason) else found) == value, name


def test_amdgpu(tree: Tree, bench: Bench) -> None:
    sensors = hwmon(temp1_label="edge", temp1_input=45500, temp3_label="mem", temp3_input=60000)
    sensors |= hwmon(power1_average=120_000_000, power1_cap=255_000_000, fan1_input=0, pwm1=51)
    sensors |= hwmon(freq1_input=2_100_000_000, freq2_input=1_000_000_000)
    busy = {"gpu_busy_percent": 37, "mem_busy_percent": 0}
    tree.device("amdgpu", files={**sensors, **busy, **VRAM, **GTT, **LINK})
    reading = bench.read()
    assert reading.baseline_wait is None
    assert_figures(
        reading,
        cores_utilization_percent=37,
        memory_controller_utilization_percent=0,
        memory_kind="dedicated",
        memory_total_bytes=16 * GIB,
        memory_used_bytes=4 * GIB,
        memory_free_bytes=12 * GIB,
        temperature_celsius=45.5,
        memory_temperature_celsius=60,
        power_usage_watts=120,
        power_limit_watts=255,
        fan_rpm=0,
        fan_percent=20,
        cores_clock_megahertz=2100,
        memory_clock_megahertz=1000,
        pcie_generation=4,
        pcie_width_lanes=16,
        energy_joules=Reason.UNSUPPORTED,
    )


@pytest.mark.parametrize(
    ("files", "total", "used"), [({**VRAM, **GTT, **hwmon(in1_label="vddnb")}, 48, 5), (GTT, 32, 1)]
)
def test_an_apu_counts_gtt(tree: Tree, bench: Bench, files: Files, total: int, used: int) -> None:
    tree.device("amdgpu", files=files)
    assert_figures(
        bench.read(),
        memory_kind="unified",
        memory_total_bytes=total * GIB,
        memory_used_bytes=used * GIB,
    )


def test_a_bad_file_costs_one_figure(tree: Tree, bench: Bench) -> None:
    sensors = hwmon(temp1_input=b"\xff", temp2_input=70000, power1_input=9_000_000, fan1_input=5)
    folder = tree.device("amdgpu", files={**sensors, **VRAM, "mem_info_vram_used": 17 * GIB})
    with refused(folder / "hwmon/hwmon3/fan1_input"):
        assert_figures(
            bench.read(),
            temperature_celsius=Reason.INVALID_DATA,
            fan_rpm=Reason.PERMISSION,
            cores_utilization_percent=Reason.UNSUPPORTED,
            memory_used_bytes=Reason.INVALID_DATA,
            memory_total_bytes=16 * GIB,
            power_usage_watts=9,
        )


def test_amdgpu_says_eperm_for_asleep(
    tree: Tree, bench: Bench, monkeypatch: pytest.MonkeyPatch
) -> None:
    def read_bytes(path: str) -> bytes:
        if path.endswith("gpu_busy_percent"):
            raise OSError(errno.EPERM, "Operation not permitted")
        return real(path)

    real = host_files.read_bytes
    monkeypatch.setattr(host_files, "read_bytes", read_bytes)
    tree.device("amdgpu")
    assert_figures(bench.read(), cores_utilization_percent=Reason.SUSPENDED)


def test_i915_power_comes_from_the_whole_cards_energy(tree: Tree, bench: Bench) -> None:
    sensors = hwmon(10, name="i915_gt0", energy1_input=1)
    sensors |= hwmon(9, name="i915", energy1_input=5_000_000, power1_max=0)
    folder = tree.device("i915", files={**sensors, "drm/card0/gt_act_freq_mhz": 1300})
    first = bench.read()
    assert first.baseline_wait == 0
    assert_figures(
        first,
        power_usage_watts=Reason.NO_BASELINE,
        power_limit_watts=Reason.UNSUPPORTED,
        energy_joules=5,
        cores_clock_megahertz=1300,
    )
    write(folder, hwmon(9, energy1_input=25_000_000))
    second = bench.read(SECOND // 2)
    assert second.baseline_wait is None
    assert_figures(second, power_usage_watts=40)
    write(folder, hwmon(9, energy1_input=7))
    assert_figures(bench.read(), power_usage_watts=Reason.NO_BASELINE)


def test_an_energy_counter_that_never_starts_is_not_zero_watts(tree: Tree, bench: Bench) -> None:
    tree.device("xe", files=hwmon(energy1_input=0))
    bench.read()
    for _ in range(2):
        assert_figures(bench.read(), power_usage_watts=Reason.UNSUPPORTED)


@pytest.mark.parametrize(("card", "joules"), [(0, 5040), (7_000_000, 7)])
def test_the_packages_energy_serves_while_the_cards_stands_still(tree, bench, card, joules):
    sensors = hwmon(energy1_label="card", energy1_input=card, energy2_label="pkg")
    folder = tree.device("xe", files=sensors | hwmon(energy2_input=5_000_000_000))
    bench.read()
    write(folder, hwmon(energy2_input=5_040_000_000))
    assert_figures(bench.read(), energy_joules=joules, power_usage_watts=40)
    assert_figures(bench.read(), power_usage_watts=Reason.UNSUPPORTED)


def test_a_sensor_that_reads_zero_is_missing(tree, bench):
    sensors = hwmon(temp1_label="edge", temp1_input=0, temp2_label="junction", temp2_input=45000)
    sensors |= hwmon(temp3_label="mem", temp3_input=0, power1_average=0, freq1_input=0)
    tree.device("amdgpu", files=sensors | hwmon(pwm1=0, fan1_input=0, fan2_input=418))
    assert_figures(
        bench.read(),
        temperature_celsius=45,
        memory_temperature_celsius=Reason.UNSUPPORTED,
        power_usage_watts=Reason.UNSUPPORTED,
        fan_percent=Reason.UNSUPPORTED,
        fan_rpm=418,
        cores_clock_megahertz=0,
    )


def test_amdgpu_gives_the_range_of_its_power_limit(tree, bench):
    limits = hwmon(power1_cap_default=255_000_000, power1_cap_min=0, power1_cap_max=293_000_000)
    tree.device("amdgpu", files=limits)
    assert_figures(
        bench.read(),
        power_limit_default_watts=255,
        power_limit_min_watts=0,
        power_limit_max_watts=293,
    )


def test_radeon_has_a_fan_and_a_clock(tree, bench):
    tree.device("radeon", files=hwmon(pwm1=51, freq1_input=300_000_000))
    assert_figures(bench.read(), fan_percent=20, cores_clock_megahertz=300)


def test_an_arc_cards_inner_link_is_not_the_slots(tree, bench):
    tree.device("xe", files={"current_link_speed": "2.5 GT/s PCIe", "current_link_width": 1})
    assert_figures(bench.read(), pcie_width_lanes=Reason.UNSUPPORTED)


def test_xe_channels_are_chosen_by_label(tree: Tree, bench: Bench) -> None:
    sensors = hwmon(energy1_label="pkg", energy1_input=1, energy2_label="card", energy2_input=10**6)
    sensors |= hwmon(temp2_label="vram", temp2_input=70000, temp3_label="pkg", temp3_input=50000)
    sensors |= hwmon(power2_label="pkg", power2_max=190_000_000)
    tree.device("xe", files={**sensors, "tile0/gt0/freq0/act_freq": 2400})
    write(tree.root, {"sys/fs/cgroup/dmem.capacity": f"drm/0000:03:00.0/vram0 {8 * GIB}\n"})
    assert_figures(
        bench.read(),
        energy_joules=1,
        temperature_celsius=50,
        memory_temperature_celsius=70,
        power_limit_watts=190,
        cores_clock_megahertz=2400,
        memory_total_bytes=8 * GIB,
        memory_used_bytes=Reason.UNSUPPORTED,
    )


def test_the_npu_counter_is_read_at_most_once_a_second(tree: Tree, bench: Bench) -> None:
    files = {"npu_busy_time_us": 0, "npu_memory_utilization": 4096}
    folder = tree.device("intel_vpu", nodes=["accel0"], files=files)
    first = bench.read()
    assert first.baseline_wait == 1
    assert_figures(first, cores_utilization_percent=Reason.NO_BASELINE, memory_used_bytes=4096)
    write(folder, {"npu_busy_time_us": 300_000})
    assert bench.read(SECOND // 4).baseline_wait == 0.75
    assert bench.read(3 * SECOND // 4).figures[LOAD] == 30
    write(folder, {"npu_busy_time_us": "not to be read"})
    assert bench.read(SECOND // 2).figures[LOAD] == 30
    assert_figures(bench.read(SECOND // 2), cores_utilization_percent=Reason.INVALID_DATA)


def test_v3d_load_is_its_busiest_queue_by_the_kernels_clock(tree: Tree, bench: Bench) -> None:
    stats = "queue\ttimestamp\tjobs\truntime\nbin\t{0}\t1\t{1}\nrender\t{0}\t1\t{2}\n"
    folder = tree.device("v3d", "fec00000.v3d", files={"gpu_stats": stats.format(1000, 0, 100)})
    assert_figures(bench.read(), cores_utilization_percent=Reason.NO_BASELINE)
    write(folder, {"gpu_stats": stats.format(3000, 200, 1300)})
    assert_figures(bench.read(), cores_utilization_percent=60, memory_kind="unified")


def test_msm_has_its_clock_on_another_device(tree: Tree, bench: Bench) -> None:
    tree.device("msm_dpu", "ae01000.display-controller")
    tree.device("adreno", "3d00000.gpu", [], files={"devfreq/3d00000.gpu/cur_freq": 305_000_000})
    assert_figures(bench.read(), cores_clock_megahertz=305)


@pytest.mark.parametrize("driver", ["panfrost", "panthor"])
def test_mali_tells_how_to_turn_profiling_on(tree: Tree, bench: Bench, driver: str) -> None:
    tree.device(driver, "fb000000.gpu", files={"devfreq/fb000000.gpu/cur_freq": 200_000_000})
    tree.open(10, fdinfo(1, resident_memory=0))
    reading = bench.read()
    assert "/sys/class/drm/card0/device/profiling" in reading.figures[LOAD].detail
    assert reading.baseline_wait is None
    assert_figures(reading, cores_clock_megahertz=200)


@pytest.mark.parametrize("driver", ["nouveau", "newgpu"])
def test_any_driver_gets_the_generic_rules(tree: Tree, bench: Bench, driver: str) -> None:
    tree.device(driver, files=hwmon(temp1_input=-5000, fan1_input=900))
    tree.open(10, fdinfo(1, total_vram=0))
    assert_figures(bench.read(), temperature_celsius=-5, fan_rpm=900, memory_kind="dedicated")


@pytest.mark.parametrize("driver", ["i915", "xe", "amdgpu", "nouveau"])
def test_nothing_that_wakes_a_card_is_opened(tree: Tree, bench: Bench, driver: str) -> None:
    folder = tree.device(driver, files={"power/runtime_status": "suspended\n", **VRAM})
    sensors = hwmon(name=0, in1_label=0, temp1_label=0, temp1_input=0, energy1_input=0, pwm1=0)
    for name in (*sensors, *LINK, "config", "gpu_busy_percent", "tile0/gt0/freq0/act_freq"):
        hang(folder / name)
    hang(tree.root / "dev/dri/renderD128")
    client = tree.open(10, fdinfo(1, resident_vram=5))
    stray = tree.open(11, "", "/dev/dri/renderD140")
    if driver == "xe":
        hang(client)
        hang(stray)

    reading = bench.read()
    asleep = ("temperature_celsius", "power_usage_watts", "pcie_generation", LOAD)
    assert_figures(reading, **dict.fromkeys(asleep, Reason.SUSPENDED))
    assert not any("/dev/dri" in source for source in bench.answers["0000:03:00.0"])
    assert reading.processes_incomplete is None
    memory = rows(reading)[10].memory_used_bytes
    assert reason(memory) is Reason.SUSPENDED if driver == "xe" else memory == 5


def test_a_sleeping_amdgpu_still_tells_its_memory(tree: Tree, bench: Bench) -> None:
    tree.device("amdgpu", files={"power/runtime_status": "suspended\n", **VRAM})
    assert_figures(bench.read(), memory_used_bytes=4 * GIB)
