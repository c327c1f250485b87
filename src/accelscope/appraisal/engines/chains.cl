// CHAINS independent runs of v = fma(v, a, b) on vectors of type T. The compiler cannot shorten
// them: a, b and the count arrive at run time, and every chain is stored.

#ifdef HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

#define FOUR(DO, p, q, r, s) DO(p) DO(q) DO(r) DO(s)
#define EACH_4(DO) FOUR(DO, 0, 1, 2, 3)
#define EACH_8(DO) EACH_4(DO) FOUR(DO, 4, 5, 6, 7)
#define EACH_12(DO) EACH_8(DO) FOUR(DO, 8, 9, 10, 11)

#define AT(n) [n * get_global_size(0) + get_global_id(0)]
#define LOAD(n) T v##n = start AT(n);
#define STEP(n) v##n = fma(v##n, a, b);
#define STORE(n) end AT(n) = v##n;
#define TWICE(work) work work

#define CHAINS(name, EACH)                                                                     \
    kernel void name(global const T *start, global T *end, float factor, float term, int steps) \
    {                                                                                          \
        const T a = (T)((SCALAR)factor), b = (T)((SCALAR)term);                                \
        EACH(LOAD)                                                                             \
        for (int done = 0; done < steps; done += 16) {                                         \
            TWICE(TWICE(TWICE(TWICE(EACH(STEP)))))                                             \
        }                                                                                      \
        EACH(STORE)                                                                            \
    }

CHAINS(chains_4, EACH_4)
CHAINS(chains_8, EACH_8)
CHAINS(chains_12, EACH_12)
