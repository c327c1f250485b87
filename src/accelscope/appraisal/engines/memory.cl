// Passes over a buffer of `count` vectors. A processor's core takes a stretch of its own, and
// walks its four quarters at once, since one stream leaves its prefetchers half idle. A card wants
// neighbouring items on neighbouring addresses.

#ifdef CPU
typedef uint16 words;
#define LANES (uint16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#define EACH(DO)                                                                   \
    const size_t quarter = count / get_global_size(0) / 4;                         \
    for (size_t at = get_global_id(0) * 4 * quarter, last = at + quarter; at < last; at++) { \
        DO(at) DO((at + quarter)) DO((at + 2 * quarter)) DO((at + 3 * quarter))    \
    }
#else
typedef uint4 words;
#define LANES (uint4)(0, 1, 2, 3)
#define EACH(DO) \
    for (size_t at = get_global_id(0); at < count; at += get_global_size(0)) DO(at)
#endif

#define PATTERN(at) (((words)((uint)at * (uint)vec_step(words) * ODD) + LANES * ODD) ^ key)
#define ADD(at) all += buffer[at];
#define WRITE(at) buffer[at] = PATTERN(at);
#define COMPARE(at) wrong += min(buffer[at] ^ PATTERN(at), (words)1);

uint total(words all)
{
#ifdef CPU
    uint4 four = all.lo.lo + all.lo.hi + all.hi.lo + all.hi.hi;
#else
    uint4 four = all;
#endif
    return four.x + four.y + four.z + four.w;
}

kernel void sum(global const words *buffer, uint count, global uint *sums)
{
    words all = 0;
    EACH(ADD)
    sums[get_global_id(0)] += total(all);
}

kernel void fill(global words *buffer, uint count, uint key)
{
    EACH(WRITE)
}

kernel void mismatches(global const words *buffer, uint count, uint key, global uint *sums)
{
    words wrong = 0;
    EACH(COMPARE)
    sums[get_global_id(0)] = total(wrong);
}

kernel void nothing(void) {}
