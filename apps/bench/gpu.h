/* The process's GPU, through the CUDA driver, which is loaded at run time. Any thread. */
#ifndef VERVE_BENCH_GPU_H
#define VERVE_BENCH_GPU_H

#include <stdbool.h>

#include "verve.h"

#define NO_GPU (-1)

/* Those that can fail have printed the cause. */

/* Once, and after any fork. Returns an exit status. */
int gpu_open(int ordinal);
bool gpu_is_open(void);

/* Registered as a dma-buf, or else as peer memory, and set to `filler`. NULL on failure. */
void *gpu_alloc(verve_endpoint *endpoint, size_t len, unsigned char filler);
void gpu_free(verve_endpoint *endpoint, void *memory);

/* Between any two kinds of memory. Returns 0 once the bytes are there. */
int gpu_copy(void *to, const void *from, size_t len, void *unused);

#endif
