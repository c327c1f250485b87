"""The tools' output, in the layouts of public captures, and damaged in any way."""

import json
import subprocess
import tempfile
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope import Absent, Reason
from accelscope.vendors.common.listing import DOWN, EITHER, TOOL_VENDORS, UP, added, sized, tools_of
from simulator import load, vendors
from support import MIB, ROOT

pytestmark = pytest.mark.slow_after_first

REFUSED = Absent(Reason.DRIVER_ERROR, "unknown option")
TOOLS = {tool.name: (maker, tool) for maker in TOOL_VENDORS for tool in tools_of(maker)}
SIMULATED = sorted(set(TOOLS) - {"intel_gpu_top"})


def fixture(name):
    return (ROOT / "tests/data/tools" / name).read_text()


def read(name, answers):
    """`answers` is one text for any arguments, or a text for the start of each."""

    def ask(*arguments):
        if isinstance(answers, str):
            return answers
        return next((v for k, v in answers.items() if " ".join(arguments).startswith(k)), REFUSED)

    return TOOLS[name][1].read(ask, ["0000:03:00.0"])


def mib(size):
    return size.reason if isinstance(size, Absent) else size.shown_bytes / MIB


def cards(listing):
    return [(c.key, c.bus_address, mib(c.memory_used), mib(c.memory_total)) for c in listing.cards]


def processes(listing):
    assert listing.processes.incomplete is None
    return [(p.pid, p.cards, mib(p.memory_used), p.name) for p in listing.processes.rows]


def test_npu_smi_on_a3_with_five_digits_and_a_fifth_column():
    listing = read("npu-smi", fixture("npu-smi-a3.txt"))
    assert cards(listing) == [
        ("3 0", "0000:9d:00.0", 2890, 65536),
        ("3 1", "0000:9f:00.0", 40213, 65536),
    ]
    assert processes(listing) == [(71234, ("3 1",), 37310, "VLLMWorker")]
    assert [card.cores_percent for card in listing.cards] == [0, 64]


def test_npu_smi_on_a_310p_without_hbm_or_a_table_of_processes():
    listing = read("npu-smi", fixture("npu-smi-310p.txt"))
    assert cards(listing) == [
        ("8 0", "0000:41:00.0", 1502, 44280),
        ("8 1", "0000:41:00.0", 1333, 43693),
    ]
    assert listing.processes.reason is Reason.INVALID_DATA


def test_cnmon_with_a_second_line_like_a_first_and_blanks_in_a_command():
    listing = read("cnmon", fixture("cnmon-mlu590.txt"))
    assert cards(listing) == [("2", "0000:4f:00.0", 9120, 81920), ("5", "0000:b1:00.0", 0, 81920)]
    assert processes(listing) == [(3310, ("2",), 9104, "python serve.py --port 8080")]
    assert listing.cards[0].name == "MLU590-M9D"


def test_mx_smi_with_slices_and_the_older_table():
    answers = {"--show-memory": fixture("mx-smi-memory.txt"), "": fixture("mx-smi-2.2.txt")}
    listing = read("mx-smi", answers)
    assert cards(listing) == [("0", "0000:2c:00.0", 3001.5, 65536)]
    assert processes(listing) == [(50211, ("0",), 2140, "python3")]
    assert (listing.cards[0].name, listing.cards[0].cores_percent) == ("MXC500", 41)


def test_ppu_smi_with_a_process_that_has_lost_its_name():
    listing = read("ppu-smi", fixture("ppu-smi.txt"))
    assert cards(listing) == [("0", "0001:a4:00.0", 620, 98304)]
    assert processes(listing) == [(8841, ("0",), 413, "python"), (8850, ("0",), 198, "")]


def test_ppu_smi_is_queried_if_its_tables_are_not_understood():
    answers = {"--query-ppu": "GPU-1, 98304, 9\n", "--query-compute": "GPU-1, 7, 8\n", "": "new"}
    listing = read("ppu-smi", answers)
    assert cards(listing) == [("GPU-1", None, 9, 98304)]
    assert processes(listing) == [(7, ("GPU-1",), 8, "")]


def test_hy_smi_with_a_process_on_no_card_and_one_on_two():
    listing = read(
        "hy-smi", {"--showb": fixture("hy-smi-memory.txt"), "--showp": fixture("hy-smi-pids.txt")}
    )
    assert cards(listing) == [("0", "0000:a0:00.0", 4240, 65520)]
    assert processes(listing) == [(2201, ("0", "1"), 4236, ""), (2202, (), 2, "")]


def test_rocm_smi_with_unknown_figures_and_blanks_in_a_name():
    answers = {"--showb": fixture("rocm-smi-memory.txt"), "--showp": fixture("rocm-smi-pids.txt")}
    listing = read("rocm-smi", answers)
    assert cards(listing) == [("0", "0000:c6:00.0", 2048, 16368)]
    assert processes(listing) == [(61, (), 1024, "Web Content"), (62, (), "unsupported", "UNKNOWN")]


def test_amd_smi_that_gives_every_card_every_process_is_in_doubt():
    info = {"process_info": {"pid": 7, "mem_usage": {"value": 2, "unit": "B"}}}
    answers = {
        "list": [{"gpu": n, "bdf": f"0000:0{n}:00.0"} for n in (0, 1)],
        "metric": [{"gpu": n, "mem_usage": "N/A"} for n in (0, 1)],
        "process": [{"gpu": n, "process_list": [info]} for n in (0, 1)],
    }
    warning = "WARNING: User is missing the following required groups: render\n"
    listing = read("amd-smi", {key: warning + json.dumps(each) for key, each in answers.items()})
    assert "every card" in listing.processes.incomplete.detail


def test_nvidia_smi_with_missing_figures_and_a_preloaded_librarys_log():
    log = "[HAMI-core Msg(1:2:libvgpu.c:836)]: Initializing.....\n"
    card = "GPU-1, 0000000F:01:00.0, [N/A], [Insufficient Permissions], 3, NVIDIA GB10, rev 2\n"
    listing = read("nvidia-smi", {"--query-gpu=uuid,pci": log + card, "--query-compute": log})
    assert cards(listing) == [("GPU-1", "000f:01:00.0", "unsupported", "unsupported")]
    assert (listing.cards[0].name, processes(listing)) == ("NVIDIA GB10, rev 2", [])


@pytest.mark.parametrize(("opening", "between"), [("[\n", ",\n"), ("[\n", "\n"), ("", ",\n")])
def test_intel_gpu_top_in_each_of_its_framings(opening, between):
    def sample(size):
        client = {"pid": "9", "memory": {"system": {"resident": str(size)}}, "engine-classes": {}}
        return json.dumps({"period": {}, "clients": {"4294967287": client}}, indent="\t")

    text = opening + between.join([sample(0), sample(MIB), sample(7)[:40]])
    assert processes(read("intel_gpu_top", text)) == [(9, ("0000:03:00.0",), 1, "")]


def test_intel_gpu_top_without_clients_lists_nobody_rather_than_none():
    assert isinstance(read("intel_gpu_top", '{"period": {}}').processes, Absent)


@cache
def printed(name):
    """What the simulated tool answers to each of our questions."""
    maker, tool = TOOLS[name]
    rows = [[{"pid": 700, "memory_bytes": 300 * MIB}], [{"pid": 701}, {"pid": 702}]]
    section = load({maker: {"cards": [{"processes": each} for each in rows]}})[maker]
    answers = {}
    with tempfile.TemporaryDirectory() as folder:
        (path := ROOT / folder / "bin").mkdir()
        (path / name).write_text(vendors.find(maker).tools(section)[name])
        (path / name).chmod(0o755)

        def ask(*arguments):
            answers[arguments] = subprocess.check_output([path / name, *arguments], text=True)
            return answers[arguments]

        listing = tool.read(ask, [])
    assert sorted(row[0] for row in processes(listing)) == [700, 701, 702]
    return answers, listing


def reread(name, change):
    answers, _ = printed(name)
    changed = {arguments: change(arguments, text) for arguments, text in answers.items()}
    return TOOLS[name][1].read(lambda *arguments: changed.get(arguments, REFUSED), [])


@pytest.mark.parametrize("name", sorted(set(SIMULATED) - {"mthreads-gmi"}))
def test_line_ends_change_nothing(name):
    assert reread(name, lambda _, text: text.replace("\n", "\r\n")) == printed(name)[1]


@pytest.mark.parametrize("name", TOOLS)
@given(
    st.text() | st.text('|+-=/:[]{}",. \n01MiBGPU') | st.sampled_from(["[" * 99_999, "9" * 99_999])
)
def test_any_text_is_read_without_an_error_and_is_no_idle_machine(name, text):
    listing = read(name, text)
    assert isinstance(listing.processes, Absent) or listing.processes.rows


@pytest.mark.parametrize("name", SIMULATED)
@given(st.data())
def test_damage_raises_no_error_and_never_empties_the_list(name, data):
    answers, _ = printed(name)
    struck = data.draw(st.sampled_from(sorted(answers)))
    at = data.draw(st.integers(0, len(answers[struck])))
    length, patch = data.draw(st.integers(0, 12)), data.draw(st.text(max_size=4))
    listing = reread(name, lambda a, t: t[:at] + patch + t[at + length :] if a == struck else t)
    assert isinstance(listing.processes, Absent) or listing.processes.rows
    assert listing.cards


# CSV has no end to miss, and npu-smi rules off every card as it does the last.
@pytest.mark.parametrize("name", sorted(set(SIMULATED) - {"nvidia-smi", "npu-smi"}))
def test_output_that_is_cut_never_passes_for_a_whole_list(name):
    answers, whole = printed(name)
    for struck, text in answers.items():
        for at in range(0, len(text), 7):
            cut = {struck: text[:at]}
            found = reread(name, cut.get).processes
            if not isinstance(found, Absent) and not found.incomplete:
                assert found.rows == whole.processes.rows, cut


@given(st.lists(st.integers(0, 2**40), min_size=1, max_size=4), st.sampled_from([DOWN, UP, EITHER]))
def test_a_printed_size_covers_what_was_rounded_and_nothing_further_off(sizes, way):
    amounts = [-(-size // MIB) if way == UP else size // MIB for size in sizes]
    total = added(sized(amount, MIB, way) for amount in amounts)
    assert total.covers(sum(sizes))
    assert not any(total.covers(total.shown_bytes + sign * len(sizes) * MIB) for sign in (1, -1))


def test_cnmon_of_a_4_x_driver_has_no_address_and_a_column_of_virtual_memory():
    listing = read("cnmon", fixture("cnmon-4.txt"))
    assert (cards(listing), processes(listing)) == ([("0", None, 900, 23308)], [])
    assert (listing.cards[0].name, listing.cards[0].cores_percent) == ("MLU370-S4", 7)


def test_a_card_whose_address_is_not_printed_is_kept_beside_the_others():
    listing = read("cnmon", fixture("cnmon-mlu590.txt").replace("0000:4F:00.0", "         N/A"))
    assert cards(listing) == [("2", None, 9120, 81920), ("5", "0000:b1:00.0", 0, 81920)]


def test_a_partitions_two_lines_are_no_card_without_an_address():
    rule = "+" + "-" * 40 + "+"
    rows = ("| 0  1 | 13 MiB/ 20096 MiB | 1 |", "|      |  0 MiB/ 32767 MiB |   |")
    text = fixture("cnmon-mlu590.txt").replace("\n\n", "\n".join(["", *rows, rule, "", ""]))
    assert len(read("cnmon", text).cards) == 2


@pytest.mark.parametrize("address", ["NA    ", "0000:00:00.0"])
@pytest.mark.parametrize("health", ["OK", "Alarm", "NA"])
def test_npu_smi_on_a_310b_that_is_not_on_pci(address, health):
    text = fixture("npu-smi-310b.txt").replace("NA    ", address).replace("OK", health)
    assert cards(read("npu-smi", text)) == [("0 0", None, 2500, 11577)]


def test_npu_smi_on_a_950_with_no_chip_number():
    listing = read("npu-smi", fixture("npu-smi-950.txt"))
    assert cards(listing) == [("0", "0000:21:00.0", 7000, 131072)]
    assert processes(listing) == [(4321, ("0",), 1500, "python")]
    assert (listing.cards[0].name, listing.cards[0].cores_percent) == ("Ascend950PR", 12)


def test_npu_smi_on_a_950_that_is_not_on_pci():
    listing = read("npu-smi", fixture("npu-smi-950.txt").replace("0000:21:00.0", "NA"))
    assert cards(listing) == [("0", None, 7000, 131072)]


def test_npu_smi_is_asked_for_the_die_of_each_chip_without_an_address():
    answers = {
        "info -t board -i 8 -c 0": "\tNDie ID : 9 9 9 9 9\n\tDie ID  : 1A 2 3 4 D2102003\n",
        "info -t board -i 8 -c 1": "\tVDie ID : 00000000 00000000 00000000 00000000 00000000\n",
        "info": fixture("npu-smi-310p.txt").replace("0000:41:00.0", "NA"),
    }
    found = [card.uuid for card in read("npu-smi", answers).cards]
    assert found == ["0000001A-00000002-00000003-00000004-D2102003", None]
