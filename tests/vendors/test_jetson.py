"""A Jetson's GPU is one card, read from sysfs with or without NVML."""

import pytest

from drm.tree import Tree
from support import backend, cards, read, text, why

NOT_SUPPORTED = ("Pci*", "Memory*", "Util*", "Temp*", "Power*", "*RunningProcesses*", "*Clock*")
ORIN_NVML = {
    "cards": [{"in_sysfs": False, "name": "Orin (nvgpu)", "uuid": "0a1b"}],
    "faults": [{"symbol": f"nvmlDeviceGet{name}", "code": 3} for name in NOT_SUPPORTED],
}
HWMON, IIO = "/sys/class/hwmon/hwmon1", "/sys/bus/iio/devices/iio:device0"


def jetson(device="17000000.gpu", compatible="nvidia,ga10b", zone="gpu-thermal", files=None):
    folder = f"/sys/devices/platform/{device}"
    return {
        "files": {
            f"{folder}/load": "734\n",
            f"{folder}/of_node/compatible": f"{compatible}\0",
            f"{folder}/devfreq/{device}/cur_freq": "918000000\n",
            f"{folder}/devfreq/{device}/max_freq": "1300500000\n",
            "/sys/class/thermal/thermal_zone0/type": "cpu-thermal\n",
            "/sys/class/thermal/thermal_zone0/temp": "66000\n",
            "/sys/class/thermal/thermal_zone1/type": f"{zone}\n",
            "/sys/class/thermal/thermal_zone1/temp": "51250\n",
            **(files or {}),
        },
        "links": {
            f"/sys/class/devfreq/{device}": f"../../devices/platform/{device}/devfreq/{device}",
            f"{folder}/devfreq/{device}/device": "../..",
        },
    }


def rail(label):
    files = {"in1_label": label, "in1_input": "5000", "curr1_input": "1200"}
    return {f"{HWMON}/{name}": f"{content}\n" for name, content in files.items()}


@pytest.mark.parametrize(
    ("nvml", "name"),
    [
        (None, "NVIDIA Orin"),
        (ORIN_NVML, "Orin (nvgpu)"),
        ({"cards": []}, "NVIDIA Orin"),
        (ORIN_NVML | {"faults": [{"symbol": "nvmlInit*", "code": 9}]}, "NVIDIA Orin"),
        (ORIN_NVML | {"faults": [{"symbol": "*HandleBy*", "code": 999}]}, "NVIDIA Orin"),
    ],
)
def test_an_orin_is_one_card_whatever_nvml_says(simulate, nvml, name):
    machine = simulate(jetson(files=rail("VDD_GPU_SOC")) | ({"nvidia": nvml} if nvml else {}))
    snapshot = read(machine)
    (card,) = snapshot["accelerators"]
    assert (card["manufacturer"], card["name"], card["memoryKind"]) == ("nvidia", name, "unified")
    assert (card["coresUtilizationPercent"], card["temperatureCelsius"]) == (73.4, 51.25)
    assert (card["coresClockMegahertz"], card["coresClockMaxMegahertz"]) == (918, 1300.5)
    assert "VDD_GPU_SOC feeds other parts" in card["absent"]["powerUsageWatts"]["detail"]
    assert card["processes"] is None
    assert backend(snapshot, "nvidia")["state"] == "ok"


def test_older_modules_have_a_rail_for_the_gpu_alone(simulate):
    (xavier,) = cards(simulate(jetson("17000000.gv11b", "nvidia,gv11b", "GPU-therm", rail("GPU"))))
    assert (xavier["name"], xavier["powerUsageWatts"]) == ("NVIDIA Xavier", 6)
    files = {f"{IIO}/rail_name_1": "POM_5V_GPU\n", f"{IIO}/in_power1_input": "1250\n"}
    (nano,) = cards(simulate(jetson("57000000.gpu", "nvidia,tegra210-gm20b", "GPU-therm", files)))
    assert (nano["powerUsageWatts"], nano["temperatureCelsius"]) == (1.25, 51.25)


def test_thor_is_a_pci_device_whose_load_only_nvml_has(simulate):
    folder = "/sys/bus/pci/devices/0000:01:00.0"
    files = {f"{folder}/vendor": "0x10de\n", f"{folder}/class": "0x030200\n"}
    files |= {"/sys/class/devfreq/gpu-gpc-0/cur_freq": "315000000\n", **rail("VDD_GPU")}
    links = {"/sys/class/devfreq/gpu-gpc-0/device": "../../../bus/pci/devices/0000:01:00.0"}
    (card,) = cards(simulate(files=files, links=links))
    assert (card["busAddress"], card["coresClockMegahertz"]) == ("0000:01:00.0", 315)
    assert (card["powerUsageWatts"], why(card, "coresUtilizationPercent")) == (6, "unsupported")


def test_a_sensor_that_is_powered_down_gives_no_temperature(simulate):
    (card,) = cards(simulate(jetson(files={"/sys/class/thermal/thermal_zone1/temp": "-256000\n"})))
    assert why(card, "temperatureCelsius") == "suspended"


def test_a_discrete_card_keeps_its_own_figures(simulate):
    discrete, own = cards(simulate(jetson() | {"nvidia": {"cards": [{"utilization_percent": 9}]}}))
    assert (discrete["coresUtilizationPercent"], discrete["memoryKind"]) == (9, "dedicated")
    assert (own["coresUtilizationPercent"], own["busAddress"]) == (73.4, None)


def test_a_discrete_card_without_its_library_is_listed_and_lends_no_address(simulate):
    snapshot = read(simulate(jetson() | {"nvidia": {"cards": [{}], "library": "absent"}}))
    own, discrete = snapshot["accelerators"]
    assert (own["busAddress"], why(discrete, "memoryUsedBytes")) == (None, "no_library")
    assert backend(snapshot, "nvidia")["state"] == "degraded"


def test_the_displays_render_node_is_no_second_card(simulate):
    machine = simulate(jetson())
    Tree(machine.root).device("nv_platform", "13800000.display", ["card1", "renderD129"])
    assert [card["name"] for card in cards(machine)] == ["NVIDIA Orin"]
    assert text(machine, "select") == "0\n"


def test_another_makers_gpu_is_no_jetson(simulate):
    assert cards(simulate(jetson("fb000000.gpu", "arm,mali-valhall"))) == []
