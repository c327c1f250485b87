/* The figures of a card or a MIG instance. */

enum { PCIE_WINDOW_US = 20000, VOLATILE_COUNTER = 0, DRAM = 2, MEMORY_LOCATIONS = 8 };

#define FIGURE(name)                  \
    const u64 *value = NUMBERS(name); \
    SUPPORTED(value)
#define ANSWER(name) \
    REQUIRE(out);    \
    FIGURE(name);    \
    *out = *value;   \
    return SUCCESS

#define ONE(symbol, type, name)             \
    API symbol(handle_t given, type *out) { \
        DEVICE_CALL;                        \
        ANSWER(name);                       \
    }
ONE(N(DeviceGetSupportedEventTypes), u64, "event_types")
ONE(N(DeviceGetIndex), u32, "index")
ONE(N(DeviceGetMinorNumber), u32, "minor")
ONE(N(DeviceGetPowerUsage), u32, "power_milliwatts")
ONE(N(DeviceGetEnforcedPowerLimit), u32, "power_limit_milliwatts")
ONE(N(DeviceGetPowerManagementLimit), u32, "configured_limit")
ONE(N(DeviceGetPowerManagementDefaultLimit), u32, "power_default_limit_milliwatts")
ONE(N(DeviceGetCurrentClocksThrottleReasons), u64, "throttle_mask")
ONE(N(DeviceGetFanSpeed), u32, "fan_percent")
ONE(N(DeviceGetCurrPcieLinkGeneration), u32, "pcie_generation")
ONE(N(DeviceGetCurrPcieLinkWidth), u32, "pcie_width")
ONE(N(DeviceGetMaxPcieLinkGeneration), u32, "pcie_max_generation")
ONE(N(DeviceGetMaxPcieLinkWidth), u32, "pcie_max_width")

#define TWO(symbol, name)                                 \
    API symbol(handle_t given, u32 *first, u32 *second) { \
        DEVICE_CALL;                                      \
        REQUIRE(first && second);                         \
        FIGURE(name);                                     \
        *first = value[0];                                \
        *second = value[1];                               \
        return SUCCESS;                                   \
    }
TWO(N(DeviceGetEccMode), "ecc_mode")

#define MEMORY                                                                               \
    if (sim_number(&call, 0, "%s.memory_refused", handle->key)) return ERROR(NO_PERMISSION); \
    FIGURE("memory")

/* The state holds total, reserved, free and used; this call counts the reserve as used. */
API N(DeviceGetMemoryInfo)(handle_t given, N(Memory_t) *out) {
    DEVICE_CALL;
    REQUIRE(out);
    MEMORY;
    *out = (N(Memory_t)){value[0], value[2], value[1] + value[3]};
    return SUCCESS;
}

API N(DeviceGetMemoryInfo_v2)(handle_t given, N(Memory_v2_t) *out) {
    DEVICE_CALL;
    REQUIRE(out);
    u32 version = sim_number(&call, N(Memory_v2), "memory_version");
    if (out->version != version)
        return version == N(Memory_v2) ? ERROR(ARGUMENT_VERSION_MISMATCH) : ERROR(INVALID_ARGUMENT);
    MEMORY;
    *out = (N(Memory_v2_t)){version, value[0], value[1], value[2], value[3]};
    return SUCCESS;
}

API N(DeviceGetUtilizationRates)(handle_t given, N(Utilization_t) *out) {
    DEVICE_CALL;
    REQUIRE(out);
    FIGURE("utilization");
    *out = (N(Utilization_t)){value[0], value[1]};
    return SUCCESS;
}

API N(DeviceGetTemperature)(handle_t given, u32 sensor, u32 *out) {
    DEVICE_CALL;
    REQUIRE(sensor == 0);
    ANSWER("temperature_celsius");
}

API N(DeviceGetTemperatureThreshold)(handle_t given, u32 kind, u32 *out) {
    DEVICE_CALL;
    SUPPORTED(kind < 2);
    ANSWER(kind ? "slowdown_celsius" : "shutdown_celsius");
}

API N(DeviceGetClockInfo)(handle_t given, u32 kind, u32 *out) {
    static const char *const names[] = {"graphics_clock_mhz", "sm_clock_mhz", "memory_clock_mhz",
                                        "video_clock_mhz"};
    DEVICE_CALL;
    REQUIRE(kind < 4);
    ANSWER(names[kind]);
}

API N(DeviceGetMaxClockInfo)(handle_t given, u32 kind, u32 *out) {
    static const char *const names[] = {"graphics_max_clock_mhz", "sm_max_clock_mhz",
                                        "memory_max_clock_mhz", "video_max_clock_mhz"};
    DEVICE_CALL;
    REQUIRE(kind < 4);
    ANSWER(names[kind]);
}

API N(DeviceGetFanSpeed_v2)(handle_t given, u32 fan, u32 *out) {
    DEVICE_CALL;
    REQUIRE(fan == 0);
    ANSWER("fan_percent");
}

API N(DeviceGetPcieThroughput)(handle_t given, u32 counter, u32 *out) {
    DEVICE_CALL;
    REQUIRE(out && counter < 2);
    FIGURE(counter ? "pcie_rx_kilobytes_per_second" : "pcie_tx_kilobytes_per_second");
    sim_sleep_us(PCIE_WINDOW_US);
    *out = *value;
    return SUCCESS;
}
