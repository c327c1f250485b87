/* Initialisation, handles and identity. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static _Atomic unsigned references;
static device handles[MAX_CARDS][1 + MIG_SLOTS];

static int card_count(const sim_call *call) { return sim_number(call, 0, "cards.count"); }

static bool answer(sim_call *call, int code) {
    call->code = code;
    return true;
}

/* True: return call->code at once. */
static bool enter_library(sim_call *call, const char *symbol, int card) {
    if (sim_enter(call, symbol, card)) return true;
    if (!references) return answer(call, ERROR(UNINITIALIZED));
    if (card >= 0 && sim_number(call, 0, "cards.%d.lost", card))
        return answer(call, ERROR(GPU_IS_LOST));
    return false;
}

static bool enter_device(sim_call *call, const char *symbol, const device *handle) {
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)handles;
    bool valid = offset < sizeof handles && offset % sizeof(device) == 0 && handle->issued;
    if (enter_library(call, symbol, valid ? handle->card : SIM_BAD_HANDLE)) return true;
    if (!valid) return answer(call, ERROR(INVALID_ARGUMENT));
    if (handle->card >= card_count(call)) return answer(call, ERROR(GPU_IS_LOST));
    /* The instance was destroyed after its handle was given out. */
    if (!sim_numbers(call, NULL, "%s.exists", handle->key))
        return answer(call, ERROR(INVALID_ARGUMENT));
    return false;
}

static int issue(int card, int slot, handle_t *out) {
    device *handle = &handles[card][1 + slot];
    pthread_mutex_lock(&guard);
    if (!handle->issued) {
        *handle = (device){.card = card, .slot = slot, .issued = true};
        if (slot == WHOLE_CARD) snprintf(handle->key, sizeof handle->key, "cards.%d", card);
        else snprintf(handle->key, sizeof handle->key, "cards.%d.mig.%d", card, slot);
    }
    pthread_mutex_unlock(&guard);
    *out = (handle_t){(void *)handle};
    return SUCCESS;
}

static int copy_text(const char *text, char *out, u32 length) {
    REQUIRE(out);
    SUPPORTED(text);
    if (strlen(text) >= length) return ERROR(INSUFFICIENT_SIZE);
    strcpy(out, text);
    return SUCCESS;
}

static int initialise(const char *symbol) {
    SIM_CALL;
    if (sim_enter(&call, symbol, SIM_NO_CARD)) return call.code;
    references++;
    return SUCCESS;
}

API N(Init)(void) { return initialise(__func__); }
API N(Init_v2)(void) { return initialise(__func__); }
API N(InitWithFlags)(u32 flags) { return initialise(__func__); }

API N(Shutdown)(void) {
    LIBRARY_CALL(SIM_NO_CARD);
    pthread_mutex_lock(&guard);
    if (references && !--references) memset(handles, 0, sizeof handles);
    pthread_mutex_unlock(&guard);
    return SUCCESS;
}

SIM_EXPORT const char *N(ErrorString)(int code) {
    switch (code) {
    case SUCCESS: return "Success";
    case ERROR(UNINITIALIZED): return "Uninitialized";
    case ERROR(INVALID_ARGUMENT): return "Invalid Argument";
    case ERROR(NOT_SUPPORTED): return "Not Supported";
    case ERROR(NO_PERMISSION): return "Insufficient Permissions";
    case ERROR(NOT_FOUND): return "Not Found";
    case ERROR(INSUFFICIENT_SIZE): return "Insufficient Size";
    case ERROR(DRIVER_NOT_LOADED): return "Driver Not Loaded";
    case ERROR(TIMEOUT): return "Timeout";
    case ERROR(FUNCTION_NOT_FOUND): return "Function Not Found";
    case ERROR(GPU_IS_LOST): return "GPU is lost";
    case ERROR(LIB_RM_VERSION_MISMATCH): return "Driver/library version mismatch";
    default: return "Unknown Error";
    }
}

API N(SystemGetDriverVersion)(char *out, u32 length) {
    LIBRARY_CALL(SIM_NO_CARD);
    return copy_text(sim_text(&call, "driver_version"), out, length);
}

#define LIBRARY_NUMBER(symbol, name)                       \
    API symbol(u32 *out) {                                 \
        LIBRARY_CALL(SIM_NO_CARD);                         \
        REQUIRE(out);                                      \
        const u64 *value = sim_numbers(&call, NULL, name); \
        SUPPORTED(value);                                  \
        *out = *value;                                     \
        return SUCCESS;                                    \
    }
LIBRARY_NUMBER(N(DeviceGetCount), "cards.count")
LIBRARY_NUMBER(N(DeviceGetCount_v2), "cards.count")

static int by_index(const char *symbol, u32 index, handle_t *out) {
    SIM_CALL;
    bool known = index < (u32)card_count(&call);
    if (enter_library(&call, symbol, known ? (int)index : SIM_NO_CARD)) return call.code;
    REQUIRE(known && out);
    return issue(index, WHOLE_CARD, out);
}

API N(DeviceGetHandleByIndex)(u32 index, handle_t *out) { return by_index(__func__, index, out); }
API N(DeviceGetHandleByIndex_v2)(u32 index, handle_t *out) {
    return by_index(__func__, index, out);
}

static int by_address(const char *symbol, const char *text, handle_t *out) {
    SIM_CALL;
    u32 domain, bus, slot, function;
    bool parsed = text && sscanf(text, "%x:%x:%x.%x", &domain, &bus, &slot, &function) == 4;
    int found = SIM_NO_CARD;
    for (int card = 0; parsed && card < card_count(&call); card++) {
        const u64 *pci = sim_numbers(&call, NULL, "cards.%d.pci", card);
        if (pci[0] == domain && pci[1] == bus && pci[2] == slot && pci[3] == function) found = card;
    }
    if (enter_library(&call, symbol, found)) return call.code;
    REQUIRE(parsed && out);
    return found < 0 ? ERROR(NOT_FOUND) : issue(found, WHOLE_CARD, out);
}

API N(DeviceGetHandleByPciBusId)(const char *text, handle_t *out) {
    return by_address(__func__, text, out);
}
API N(DeviceGetHandleByPciBusId_v2)(const char *text, handle_t *out) {
    return by_address(__func__, text, out);
}

API N(DeviceGetHandleByUUID)(const char *uuid, handle_t *out) {
    SIM_CALL;
    const u64 *place = uuid ? sim_numbers(&call, NULL, "by_uuid.%s", uuid) : NULL;
    int card = place ? (int)place[0] : SIM_NO_CARD, slot = place ? (int)place[1] : WHOLE_CARD;
    if (enter_library(&call, __func__, card)) return call.code;
    REQUIRE(uuid && out);
    return card < 0 ? ERROR(NOT_FOUND) : issue(card, slot, out);
}

#define DEVICE_TEXT(symbol, name)                       \
    API symbol(handle_t given, char *out, u32 length) { \
        DEVICE_CALL;                                    \
        return copy_text(TEXT(name), out, length);      \
    }
DEVICE_TEXT(N(DeviceGetName), "name")
DEVICE_TEXT(N(DeviceGetUUID), "uuid")
DEVICE_TEXT(N(DeviceGetSerial), "serial")

/* The older two calls know a shorter struct, and leave busId as they found it. */
static int pci_info(const char *symbol, handle_t given, N(PciInfo_t) *out, bool has_bus_id) {
    SIM_CALL;
    device *handle = DEVICE_OF(given);
    if (enter_device(&call, symbol, handle)) return call.code;
    REQUIRE(out);
    const u64 *pci = NUMBERS("pci");
    SUPPORTED(pci);
    u32 function = pci[3];
    out->domain = pci[0];
    out->bus = pci[1];
    out->device = pci[2];
    out->pciDeviceId = pci[4];
    out->pciSubSystemId = pci[5];
    snprintf(out->busIdLegacy, sizeof out->busIdLegacy, "%04X:%02X:%02X.%X", out->domain, out->bus,
             out->device, function);
    if (has_bus_id)
        snprintf(out->busId, sizeof out->busId, "%08X:%02X:%02X.%X", out->domain, out->bus,
                 out->device, function);
#ifdef FINISH_PCI_INFO
    FINISH_PCI_INFO(out, handle);
#endif
    return SUCCESS;
}

API N(DeviceGetPciInfo)(handle_t given, N(PciInfo_t) *out) {
    return pci_info(__func__, given, out, false);
}
API N(DeviceGetPciInfo_v2)(handle_t given, N(PciInfo_t) *out) {
    return pci_info(__func__, given, out, false);
}
API N(DeviceGetPciInfo_v3)(handle_t given, N(PciInfo_t) *out) {
    return pci_info(__func__, given, out, true);
}
