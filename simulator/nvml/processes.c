/* Process lists and utilisation samples. */
#include <string.h>

enum { SAMPLE_SLACK = 4, RING_SLOTS = 72, RING_SLOT_US = 1000000 / 6 };

/* Rows of the state's tables, as state.py writes them. */
typedef struct { u64 pid, bytes, slot, gpu_instance, compute_instance; } process;
typedef struct { u64 pid, age_us, sm, memory, encoder, decoder, always; } sample;

static bool shows(const device *handle, const process *row) {
    return handle->slot == WHOLE_CARD || handle->slot == (int)row->slot;
}

static int too_small(const sim_call *call, u32 *count, u32 needed) {
    *count = (call->growth && *count > needed ? *count : needed) + call->growth;
    return ERROR(INSUFFICIENT_SIZE);
}

static int list(const sim_call *call, const device *handle, const char *name, u32 *count,
                void *out, size_t row_size) {
    REQUIRE(count && (out || !*count));
    if (sim_number(call, 0, "%s.list_refused", handle->key)) return ERROR(NO_PERMISSION);
    size_t numbers;
    const process *rows = (void *)sim_numbers(call, &numbers, "cards.%d.%s", handle->card, name);
    SUPPORTED(rows);
    size_t total = numbers * sizeof(u64) / sizeof(process);
    u32 needed = 0;
    for (size_t i = 0; i < total; i++) needed += shows(handle, &rows[i]);
    if (call->growth || needed > *count) return too_small(call, count, needed);
    *count = 0;
    for (size_t i = 0; i < total; i++) {
        if (!shows(handle, &rows[i])) continue;
        longest_row row;
        memset(&row, 0, sizeof row);
        row.pid = rows[i].pid;
        row.usedGpuMemory = rows[i].bytes;
        row.gpuInstanceId = rows[i].gpu_instance;
        row.computeInstanceId = rows[i].compute_instance;
        memcpy((char *)out + (*count)++ * row_size, &row, row_size);
    }
    return SUCCESS;
}

#define LIST(symbol, name, row_size)                            \
    API symbol(handle_t given, u32 *count, void *out) {         \
        DEVICE_CALL;                                            \
        return list(&call, handle, name, count, out, row_size); \
    }

static void write_old(void *out, u32 at, const sample *row, u64 stamp) {
    ((N(ProcessUtilizationSample_t) *)out)[at] = (N(ProcessUtilizationSample_t)){
        row->pid, stamp, row->sm, row->memory, row->encoder, row->decoder};
}

static bool unseen(const sample *row, u64 now, u64 last_seen) {
    return row->always || now - row->age_us > last_seen;
}

/* Each slot of NVIDIA's ring names one pid, or 0, the newest first. The driver makes one row of
 * each pid: its mean over the slots since `last_seen`, with the stamp of its newest. */
static size_t ring_means(const u64 *ring, size_t slots, u64 window_us, sample *rows) {
    size_t seen = 0, total = 0;
    for (; seen < slots && seen < RING_SLOTS && seen * RING_SLOT_US < window_us; seen++) {
        if (!ring[seen]) continue;
        size_t at = 0;
        while (at < total && rows[at].pid != ring[seen]) at++;
        if (at == total) rows[total++] = (sample){ring[seen], seen * RING_SLOT_US};
        rows[at].sm += 100;
    }
    for (size_t at = 0; at < total; at++) rows[at].sm /= seen;
    return total;
}

static int samples(const sim_call *call, const device *handle, u64 last_seen, u32 *count,
                   void *out, void (*write)(void *, u32, const sample *, u64)) {
    size_t numbers;
    const sample *rows = (void *)sim_numbers(call, &numbers, "%s.samples", handle->key);
    SUPPORTED(rows);
    size_t total = numbers * sizeof(u64) / sizeof(sample);
    u64 now = sim_now_us();
    sample means[RING_SLOTS];
    const u64 *ring = sim_numbers(call, &numbers, "%s.sample_ring", handle->key);
    if (ring && numbers) {
        total = ring_means(ring, numbers, now - last_seen, means);
        rows = means;
    }
    /* The probe only sizes the buffer: the second call may write fewer rows, or find none. */
    if (!out) return too_small(call, count, total + SAMPLE_SLACK);
    u32 needed = 0;
    for (size_t i = 0; i < total; i++) needed += unseen(&rows[i], now, last_seen);
    if (needed < total && sim_number(call, 0, "stale_sample_hides_all")) return ERROR(NOT_FOUND);
    if (call->growth || needed > *count) return too_small(call, count, needed);
    if (!needed && !sim_number(call, 0, "no_samples_is_success")) return ERROR(NOT_FOUND);
    *count = 0;
    for (const sample *row = rows; row < rows + total; row++)
        if (unseen(row, now, last_seen)) write(out, (*count)++, row, now - row->age_us);
    return SUCCESS;
}

API N(DeviceGetProcessUtilization)(handle_t given, void *out, u32 *count, u64 last_seen) {
    DEVICE_CALL;
    REQUIRE(count);
    return samples(&call, handle, last_seen, count, out, write_old);
}
