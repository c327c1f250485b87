from accelscope.vendors.ascend import abi
from layouts import assert_layout, structs_of, table

DCMI = table("dcmi")
NAMES = {
    abi.ChipInfo: "dcmi_chip_info",
    abi.ChipInfoV2: "dcmi_chip_info_v2",
    abi.PcieInfoAll: "dcmi_pcie_info_all",
    abi.PcieInfo: "dcmi_pcie_info",
    abi.DieId: "dcmi_die_id",
    abi.HbmInfo: "dcmi_hbm_info",
    abi.MemoryInfoV3: "dcmi_get_memory_info_stru",
    abi.MemoryInfoV2: "dcmi_memory_info",
    abi.EccInfo: "dcmi_ecc_info",
    abi.ProcMemInfo: "dcmi_proc_mem_info",
    abi.BaseResource: "dcmi_base_resource",
    abi.ComputingResource: "dcmi_computing_resource",
    abi.MediaResource: "dcmi_media_resource",
    abi.VdevQueryInfo: "dcmi_vdev_query_info",
    abi.VdevQuery: "dcmi_vdev_query_stru",
    abi.SocTotalResource: "dcmi_soc_total_resource",
}


def test_every_layout_equals_the_table():
    for struct in structs_of(abi):
        assert_layout(struct, DCMI["structs"][NAMES[struct]])


def test_codes_equal_the_table():
    ours = {f"DCMI_ERR_CODE_{name}": code for code, name in abi.CODES.names.items()}
    assert ours.items() <= DCMI["returns"].items()


def test_constants_equal_the_table():
    ours = {name: value for name, value in vars(abi).items() if isinstance(value, int)}
    shared = [
        (ours[name], value)
        for name in ours
        for theirs, value in DCMI["constants"].items()
        if f"_{theirs}".endswith(f"_{name}")
    ]
    assert len(shared) == 17
    assert all(mine == theirs for mine, theirs in shared)
