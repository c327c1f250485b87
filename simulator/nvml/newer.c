/* What NVML and HGML have and ixml lacks: MIG, ECC counters and the newer forms of calls. */

static const char *const LISTS[] = {"compute", "graphics", "mps"};

ONE(N(DeviceGetTotalEnergyConsumption), u64, "energy_millijoules")
ONE(N(DeviceGetCurrentClocksEventReasons), u64, "throttle_mask")
ONE(N(DeviceGetMaxMigDeviceCount), u32, "mig_slots")
ONE(N(DeviceGetGpuInstanceId), u32, "gpu_instance_id")
ONE(N(DeviceGetComputeInstanceId), u32, "compute_instance_id")
TWO(N(DeviceGetMigMode), "mig_mode")
TWO(N(DeviceGetEncoderUtilization), "encoder")
TWO(N(DeviceGetDecoderUtilization), "decoder")

API N(DeviceGetMigDeviceHandleByIndex)(handle_t given, u32 slot, handle_t *out) {
    DEVICE_CALL;
    REQUIRE(out && handle->slot == WHOLE_CARD && slot < MIG_SLOTS);
    SUPPORTED(NUMBERS("mig_mode"));
    if (!sim_numbers(&call, NULL, "%s.mig.%u.exists", handle->key, slot))
        return sim_number(&call, ERROR(NOT_FOUND), "empty_slot_code");
    return issue(handle->card, slot, out);
}

API N(DeviceGetDeviceHandleFromMigDeviceHandle)(handle_t given, handle_t *out) {
    DEVICE_CALL;
    REQUIRE(out && handle->slot != WHOLE_CARD);
    return issue(handle->card, WHOLE_CARD, out);
}

API N(DeviceIsMigDeviceHandle)(handle_t given, u32 *out) {
    DEVICE_CALL;
    REQUIRE(out);
    *out = handle->slot != WHOLE_CARD;
    return SUCCESS;
}

API N(DeviceGetTemperatureV)(handle_t given, N(Temperature_v1_t) *out) {
    DEVICE_CALL;
    REQUIRE(out);
    if (out->version != N(Temperature_v1)) return ERROR(ARGUMENT_VERSION_MISMATCH);
    REQUIRE(out->sensorType == 0);
    FIGURE("temperature_celsius");
    out->temperature = (int32_t)*value;
    return SUCCESS;
}

static const char *const ECC[2][2] = {{"ecc_corrected", "ecc_corrected_lifetime"},
                                      {"ecc_uncorrected", "ecc_uncorrected_lifetime"}};

API N(DeviceGetTotalEccErrors)(handle_t given, u32 kind, u32 counter, u64 *out) {
    DEVICE_CALL;
    REQUIRE(kind < 2 && counter < 2);
    ANSWER(ECC[kind][counter]);
}

/* Every simulated error is in DRAM. In MIG mode the card has no volatile count by location. */
API N(DeviceGetMemoryErrorCounter)(handle_t given, u32 kind, u32 counter, u32 place, u64 *out) {
    DEVICE_CALL;
    REQUIRE(out && kind < 2 && counter < 2 && place < MEMORY_LOCATIONS);
    const u64 *mig = NUMBERS("mig_mode");
    SUPPORTED(!(mig && *mig && counter == VOLATILE_COUNTER));
    FIGURE(ECC[kind][counter]);
    *out = place == DRAM ? *value : 0;
    return SUCCESS;
}

API N(DeviceGetRemappedRows)(handle_t given, u32 *corrected, u32 *uncorrected, u32 *pending,
                              u32 *failed) {
    DEVICE_CALL;
    REQUIRE(corrected && uncorrected && pending && failed);
    FIGURE("remapped");
    *corrected = value[0];
    *uncorrected = value[1];
    *pending = value[2];
    *failed = value[3];
    return SUCCESS;
}

API N(DeviceGetAttributes_v2)(handle_t given, N(DeviceAttributes_t) *out) {
    DEVICE_CALL;
    REQUIRE(out);
    FIGURE("attributes");
    *out = (N(DeviceAttributes_t)){.multiprocessorCount = value[0],
                                    .gpuInstanceSliceCount = value[1],
                                    .computeInstanceSliceCount = value[1],
                                    .memorySizeMB = value[2]};
    return SUCCESS;
}

#define LIST_VERSIONS(stem, name)                         \
    LIST(N(stem), name, sizeof(N(ProcessInfo_v1_t)))      \
    LIST(N(stem##_v2), name, sizeof(N(ProcessInfo_v2_t))) \
    LIST(N(stem##_v3), name, sim_number(&call, 0, "row_bytes"))
LIST_VERSIONS(DeviceGetComputeRunningProcesses, LISTS[0])
LIST_VERSIONS(DeviceGetGraphicsRunningProcesses, LISTS[1])
LIST_VERSIONS(DeviceGetMPSComputeRunningProcesses, LISTS[2])

static void write_new(void *out, u32 at, const sample *row, u64 stamp) {
    ((N(ProcessUtilizationInfo_v1_t) *)out)[at] = (N(ProcessUtilizationInfo_v1_t)){
        stamp, row->pid, row->sm, row->memory, row->encoder, row->decoder, 0, 0};
}

API N(DeviceGetProcessesUtilizationInfo)(handle_t given, N(ProcessesUtilizationInfo_v1_t) *out) {
    DEVICE_CALL;
    SUPPORTED(!sim_number(&call, 0, "refuses_newer_samples"));
    REQUIRE(out);
    if (out->version != N(ProcessesUtilizationInfo_v1))
        return ERROR(ARGUMENT_VERSION_MISMATCH);
    return samples(&call, handle, out->lastSeenTimeStamp, &out->processSamplesCount,
                   out->procUtilArray, write_new);
}
