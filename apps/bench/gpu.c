#include "gpu.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "base/compiler.h"
#include "common/app.h"
#include "console.h"

#define LIBRARY  "libcuda.so.1"
#define GPU_PAGE (64 * KIB) /* peer memory is pinned in these */

/* From cuda.h. */
#define CU_POINTER_ATTRIBUTE_SYNC_MEMOPS    6
#define CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD 1

/* Each returns a CUresult, where 0 is success. A CUdeviceptr is passed as a pointer is. */
static struct {
    int (*cuInit)(unsigned flags);
    int (*cuGetErrorString)(int result, const char **text);
    int (*cuDeviceGet)(int *device, int ordinal);
    int (*cuDeviceGetPCIBusId)(char *text, int size, int device);
    int (*cuDevicePrimaryCtxRetain)(void **context, int device);
    int (*cuCtxSetCurrent)(void *context);
    int (*cuMemAlloc_v2)(void **memory, size_t len);
    int (*cuMemFree_v2)(void *memory);
    int (*cuMemsetD8_v2)(void *memory, unsigned char value, size_t len);
    int (*cuMemcpy)(void *to, const void *from, size_t len);
    int (*cuPointerSetAttribute)(const void *value, int attribute, void *memory);
    int (*cuMemGetHandleForAddressRange)(void *handle, void *memory, size_t len, int type,
                                         unsigned long long flags); /* NULL before CUDA 11.7 */
} cuda;

static void *context;
static char pci_address[32];

static bool succeeded(int result, const char *function)
{
    const char *text = NULL;

    if (result == 0)
        return true;
    cuda.cuGetErrorString(result, &text);
    say("%s failed: %s (CUDA error %d)", function, text ? text : "unknown", result);
    return false;
}

#define CALL(function, ...) succeeded(cuda.function(__VA_ARGS__), #function)
#define FIND(function)      find(library, #function, &cuda.function)

static bool find(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);

    memcpy(function, &address, sizeof(address));
    return address;
}

static bool load(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);

    if (!library)
        return false;
    FIND(cuMemGetHandleForAddressRange);
    return FIND(cuInit) && FIND(cuGetErrorString) && FIND(cuDeviceGet) &&
           FIND(cuDeviceGetPCIBusId) && FIND(cuDevicePrimaryCtxRetain) && FIND(cuCtxSetCurrent) &&
           FIND(cuMemAlloc_v2) && FIND(cuMemFree_v2) && FIND(cuMemsetD8_v2) && FIND(cuMemcpy) &&
           FIND(cuPointerSetAttribute);
}

int gpu_open(int ordinal)
{
    int device;

    if (!load()) {
        say("--use_cuda needs NVIDIA's driver: %s", dlerror());
        return APP_FAILED;
    }
    if (!CALL(cuInit, 0))
        return APP_FAILED;
    if (cuda.cuDeviceGet(&device, ordinal) != 0) {
        say("there is no GPU %d; nvidia-smi -L lists them, and CUDA_VISIBLE_DEVICES may hide some",
            ordinal);
        return APP_BAD_USAGE;
    }
    return CALL(cuDeviceGetPCIBusId, pci_address, sizeof(pci_address), device) &&
                   CALL(cuDevicePrimaryCtxRetain, &context, device)
               ? APP_OK
               : APP_FAILED;
}

bool gpu_is_open(void)
{
    return context;
}

static bool register_dmabuf(verve_endpoint *endpoint, char *memory, size_t len)
{
    size_t page = (size_t)getpagesize();
    size_t offset = (uintptr_t)memory % page;
    int fd;

    if (!cuda.cuMemGetHandleForAddressRange ||
        cuda.cuMemGetHandleForAddressRange(&fd, memory - offset, ROUND_UP(offset + len, page),
                                           CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0) != 0)
        return false;
    int error = verve_register_device(endpoint, memory, len, fd, offset, pci_address);
    close(fd);
    return !error;
}

static bool register_either_way(verve_endpoint *endpoint, void *memory, size_t len)
{
    if (register_dmabuf(endpoint, memory, len) ||
        verve_register_device(endpoint, memory, len, -1, 0, pci_address) == 0)
        return true;
    say("GPU memory does not register as a dma-buf, and %s; see verve-info", verve_errmsg());
    return false;
}

/* With SYNC_MEMOPS, a copy to the GPU has landed when it returns, so the NIC may read it. */
void *gpu_alloc(verve_endpoint *endpoint, size_t len, unsigned char filler)
{
    const int on = 1;
    void *memory;

    len = ROUND_UP(len, GPU_PAGE);
    if (!CALL(cuCtxSetCurrent, context) || !CALL(cuMemAlloc_v2, &memory, len))
        return NULL;
    if (!CALL(cuPointerSetAttribute, &on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, memory) ||
        !register_either_way(endpoint, memory, len)) {
        CALL(cuMemFree_v2, memory);
        return NULL;
    }
    if (CALL(cuMemsetD8_v2, memory, filler, len))
        return memory;
    gpu_free(endpoint, memory);
    return NULL;
}

void gpu_free(verve_endpoint *endpoint, void *memory)
{
    verve_unregister(endpoint, memory);
    if (CALL(cuCtxSetCurrent, context))
        CALL(cuMemFree_v2, memory);
}

int gpu_copy(void *to, const void *from, size_t len, void *unused)
{
    (void)unused;
    return CALL(cuCtxSetCurrent, context) && CALL(cuMemcpy, to, from, len) ? 0 : -1;
}
