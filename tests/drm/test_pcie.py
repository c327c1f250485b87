"""The link and the error counters of a card behind PCIe switches."""

import pytest

from accelscope.host.files import Host
from accelscope.host.pci import link_figures, pci_issues
from drm.tree import link, write

CARD = "/sys/bus/pci/devices/0000:09:00.0"
NAVI = ["1002:1478", "1002:1479"]
X570 = ["1022:57ad", "1022:57a3"]


def chain(root, bridges, card):
    """A root port, the bridges and the card. Each has as many lanes as its depth."""
    folders = [root / "sys/devices/pci0000:00"]
    for depth, ids in enumerate(["1022:1483", *bridges, card], 1):
        folders.append(folders[-1] / f"0000:{depth:02x}:00.0")
        vendor, device = (f"0x{part}" for part in ids.split(":"))
        write(folders[-1], {"vendor": vendor, "device": device})
        write(folders[-1], {"current_link_width": depth, "max_link_width": depth + 10})
    link(root / CARD[1:], folders[-1])
    return folders[1:]


@pytest.mark.parametrize(
    ("bridges", "card", "depth"),
    [
        (NAVI, "1002:73ff", 2),
        (X570 + NAVI, "1002:73ff", 4),
        (["1022:1470", "1022:1471"], "1002:687f", 2),
        (["1022:14c7", "1002:14c8"], "1002:740f", 2),
        (["8086:15ef", "8086:15ef", "8086:e2ff", "8086:e2f0"], "8086:e20b", 4),
        (X570, "1002:67df", 4),
        (["10b5:8747", "10b5:8747"], "1002:67df", 4),
        (["8086:15ef", "8086:15ef"], "10de:2684", 4),
        ([], "1002:67df", 2),
    ],
)
def test_only_the_cards_own_switch_is_passed_over(tmp_path, bridges, card, depth):
    chain(tmp_path, bridges, card)
    figures = link_figures(Host(str(tmp_path)), CARD)
    assert (figures["pcie_width_lanes"], figures["pcie_width_max_lanes"]) == (depth, depth + 10)


@pytest.mark.parametrize(
    ("kind", "text", "codes"),
    [
        ("fatal", "DLP 1\nTOTAL_ERR_FATAL 1\n", ["pcie_errors"]),
        ("nonfatal", "CmpltTO 2\nUnsupReq 0\nTOTAL_ERR_NONFATAL 2\n", ["pcie_errors"]),
        ("nonfatal", "CmpltTO 0\nUnsupReq 3\nTOTAL_ERR_NONFATAL 3\n", []),
        ("correctable", "RxErr 12\nTOTAL_ERR_COR 12\n", []),
        ("correctable", "RxErr 5000\nTOTAL_ERR_COR 5000\n", ["pcie_corrected_errors"]),
        ("fatal", "TOTAL_ERR_FATAL many\n", []),
    ],
)
@pytest.mark.parametrize("place", [1, 3])
def test_errors_count_at_the_card_and_at_its_own_port(tmp_path, kind, text, codes, place):
    write(chain(tmp_path, NAVI, "1002:73ff")[place], {f"aer_dev_{kind}": text})
    issues = pci_issues(Host(str(tmp_path)), CARD)
    assert [(issue.code, issue.severity) for issue in issues] == [(c, "warning") for c in codes]
