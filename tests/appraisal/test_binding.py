from types import SimpleNamespace

import pytest

from accelscope.appraisal import identity
from accelscope.appraisal.engine_client import EngineClient
from accelscope.appraisal.protocol import Unmeasured
from accelscope.appraisal.targets import discover
from accelscope.appraisal.telemetry import Telemetry
from accelscope.host.files import Host
from accelscope.model.absent import Reason
from accelscope.sampling.settings import Settings
from appraisal.pretend import CARD, Pretend, fails

pytestmark = pytest.mark.slow

A, B = "0000:10:00.0", "0001:20:00.0"
UUID, MIG = "0badc0de-1111-2222-3333-444444444444", "feedface-1111-2222-3333-444444444444"


def device(index=0, engine="torch", **facts):
    facts = {"versions": ((engine, "1"),), **facts}
    return CARD._replace(engine=engine, index_in_engine=index, manufacturers=("nvidia",), **facts)


@pytest.fixture
def find(simulate, become):
    def find(devices, cards=({"address": A}, {"address": B, "uuid": f"GPU-{UUID}"}), names=()):
        machine = become(simulate(nvidia={"cards": list(cards)}))

        def start(engine):
            def ask(call, *arguments):
                if call == "open":
                    opened.append(arguments[0].index_in_engine)
                if call == "allocate":  # The runtime counts the cards the other way round.
                    card = machine.scenario["nvidia"]["cards"][1 - opened[-1]]
                    card["memory_used_bytes"] = arguments[0]
                    machine.update()
                return (
                    [each for each in devices if each.engine == engine] or call == "allocate" or []
                )

            return SimpleNamespace(ask=ask, close=lambda: True)

        opened = []
        with Telemetry(Settings(str(machine.root), 30)) as watch:
            return discover(watch, start, "auto", names, force=False), opened

    return find


@pytest.mark.parametrize(
    "facts", [{"uuid": UUID.upper()}, {"address": B}, {"address": B[:-2]}, {"address": B[5:]}]
)
def test_a_device_is_placed_by_its_identity_and_not_its_index(find, facts):
    found, opened = find([device(**facts)])
    assert [each.address for each in found.chosen] == [B] and not opened
    assert [card.bus_address for card in found.unreachable_cards] == [A]


def test_one_card_seen_by_two_engines_is_measured_once(find):
    found, _ = find(
        [device(address=B), device(0, "opencl", address=A), device(1, "opencl", uuid=UUID)]
    )
    engine_devices = {
        each.address: [route.engine for route in each.engine_devices] for each in found.chosen
    }
    assert engine_devices == {B: ["torch", "opencl"], A: ["opencl"]}


def test_auto_does_not_reach_a_hidden_card_through_vulkan(find, monkeypatch):
    listed = [device(0, "cuda", address=B)]
    listed += [device(index, "vulkan", address=at) for index, at in enumerate((A, B))]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    engine_devices = {
        each.address: [r.engine for r in each.engine_devices] for each in find(listed)[0].chosen
    }
    assert engine_devices == {B: ["cuda", "vulkan"], A: ["vulkan"]}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    found, _ = find(listed)
    assert [each.address for each in found.chosen] == [B]
    assert found.engine_problems_text.count("it ignores CUDA_VISIBLE_DEVICES") == 1


def test_two_opencl_drivers_of_one_card_are_not_two_partitions(find):
    drivers = [device(n, "opencl", address=A, versions=(("platform", n),)) for n in (0, 1)]
    (target,) = find(drivers)[0].chosen
    assert target.engine_devices == drivers and not target.is_partition


def test_the_next_engine_serves_when_the_first_will_not_open():
    pretend = Pretend(trouble=fails(Reason.DRIVER_ERROR, lambda p, *_: p.starts == 1))
    with EngineClient([device(), device(0, "opencl")], pretend.start) as client:
        assert client.device.engine == "opencl" and client.skipped_engines == [
            "torch cuda:0: as arranged"
        ]


def test_no_other_engine_is_tried_while_the_first_is_stuck():
    pretend = Pretend(trouble=fails(Reason.TIMED_OUT, lambda *_: True), leaves=False)
    with (
        pytest.raises(Unmeasured, match="stuck"),
        EngineClient([device(), device(1)], pretend.start),
    ):
        pass
    assert pretend.starts == 1


def test_a_makers_only_card_needs_no_identity_but_another_address_rules_it_out(find):
    assert find([device()], [{"address": A}])[0].chosen[0].address == A
    (stranger,) = find([device(address=B)], [{"address": A}])[0].chosen
    assert (stranger.address, stranger.card) == ("torch:0", None)


def test_nameless_devices_are_placed_by_the_memory_they_take(find):
    assert [each.address for each in find([device(0), device(1)])[0].chosen] == [B, A]


def test_nothing_is_allocated_while_it_could_land_on_a_busy_card(find):
    found, opened = find([device(0)], [{"address": A}, {"address": B, "processes": [{}]}])
    assert not opened and found.chosen[0].card is None


def test_a_mig_instance_is_a_partition_of_its_card(find):
    cards = [{"address": A, "mig_instances": [{"uuid": f"MIG-{MIG}"}]}]
    (target,) = find([device(uuid=MIG)], cards, [f"MIG-{MIG}"])[0].chosen
    assert target.address == A and target.is_partition


@pytest.mark.parametrize("uuid", [f"GPU-{UUID}", None])
def test_an_id_that_was_built_from_the_address_is_not_reported_as_a_uuid(find, uuid):
    (target,) = find([device(address=A)], [{"address": A, "uuid": uuid}])[0].chosen
    assert identity.evidence(Host(), target, target.engine_devices[0])["device"]["uuid"] == uuid


def test_amds_critical_temperature_comes_from_hwmon(simulate, become):
    machine = become(simulate(amd={"cards": [{"address": A}]}))
    chip = next((machine.root / "sys/bus/pci/devices" / A / "hwmon").iterdir())
    sensor = sorted(chip.glob("temp*_input"))[0]
    limit = chip / sensor.name.replace("input", "crit")
    with Telemetry(Settings(str(machine.root), 30)) as watch:
        for margin in (1000, 0):
            limit.write_text(str(int(sensor.read_text()) + margin))
            reading = watch.reading(watch.snapshot.accelerators[0].id, fresh=True)
            assert reading.is_at_slowdown == (margin == 0)
