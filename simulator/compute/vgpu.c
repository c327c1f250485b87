/* libvgpu.so. It hooks dlsym and so sees every call: hami.py plays its part wherever it is mapped. */
#include "wrapper.h"

#define COREX "libcuda-corex.so"
#define CUDA (dlopen(COREX, RTLD_NOW | RTLD_NOLOAD) ? COREX : "libcuda.so.1")

WRAP(CUDA, cuMemAlloc_v2, (void **out, size_t bytes), (out, bytes))
