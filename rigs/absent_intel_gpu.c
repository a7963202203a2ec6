// Preloaded, this answers for the kernel driver of an Intel GPU that is not there. That is enough
// for Mesa to list the card and compile for it; nothing is ever computed.
//
// ABSENT_GPU_ID is the card's PCI id.

#define _GNU_SOURCE
#include <errno.h>
#include <i915_drm.h>
#include <linux/dma-buf.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xf86drm.h>

enum { SUBSLICES = 6, MOST_BUFFERS = 1 << 16 };

static __u64 offsets[MOST_BUFFERS], memory_used;
static __u32 handles;

static drmDevicePtr card(void) {
    static char node[20], *nodes[DRM_NODE_MAX];
    static drmPciBusInfo bus;
    static drmPciDeviceInfo pci = {.vendor_id = 0x8086, .revision_id = 8};
    static drmDevice device = {.nodes = nodes, .available_nodes = 1 << DRM_NODE_RENDER};
    pci.device_id = strtol(getenv("ABSENT_GPU_ID"), NULL, 16);
    if (!*node) {  // one sparse file stands for the device node and for the card's memory
        int memory = memfd_create("absent GPU", 0);
        ftruncate(memory, 1ull << 36);
        snprintf(node, sizeof node, "/proc/self/fd/%d", memory);
    }
    nodes[DRM_NODE_PRIMARY] = nodes[DRM_NODE_RENDER] = node;
    device.bustype = DRM_BUS_PCI;
    device.businfo.pci = &bus;
    device.deviceinfo.pci = &pci;
    return &device;
}

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int room) {
    if (devices && room)
        devices[0] = card();
    return 1;
}

int drmGetDevice2(int fd, uint32_t flags, drmDevicePtr *device) {
    *device = card();
    return 0;
}

drmVersionPtr drmGetVersion(int fd) {
    static drmVersion version = {.version_major = 1, .name_len = 4, .name = "i915"};
    return &version;
}

void drmFreeDevice(drmDevicePtr *device) {}
void drmFreeDevices(drmDevicePtr devices[], int count) {}
void drmFreeVersion(drmVersionPtr version) {}

static __u32 new_handle(__u64 size) {
    __u32 handle = __atomic_add_fetch(&handles, 1, __ATOMIC_RELAXED) % MOST_BUFFERS;
    offsets[handle] = __atomic_fetch_add(&memory_used, (size + 0xffff) & ~0xffffull, __ATOMIC_RELAXED);
    return handle;
}

// Fills `answer`, which holds zeros, and returns its size.
static int describe(__u64 question, void *answer) {
    struct drm_i915_query_topology_info *topology = answer;
    struct drm_i915_query_engine_info *engines = answer;
    struct drm_i915_query_memory_regions *memory = answer;
    switch (question) {
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES:
        *topology = (struct drm_i915_query_topology_info){
            .max_slices = 1, .max_subslices = SUBSLICES, .max_eus_per_subslice = 16,
            .subslice_offset = 1, .subslice_stride = 1, .eu_offset = 2, .eu_stride = 2};
        topology->data[0] = 1;
        topology->data[1] = (1 << SUBSLICES) - 1;
        memset(topology->data + 2, 0xff, 2 * SUBSLICES);
        return sizeof *topology + 2 + 2 * SUBSLICES;
    case DRM_I915_QUERY_ENGINE_INFO:
        engines->num_engines = 1;
        engines->engines[0].engine.engine_class = I915_ENGINE_CLASS_RENDER;
        return sizeof *engines + sizeof engines->engines[0];
    case DRM_I915_QUERY_MEMORY_REGIONS:
        memory->num_regions = getenv("ABSENT_GPU_IS_DISCRETE") ? 2 : 1;
        for (__u32 n = 0; n < memory->num_regions; n++) {
            memory->regions[n].region.memory_class = n ? I915_MEMORY_CLASS_DEVICE : I915_MEMORY_CLASS_SYSTEM;
            memory->regions[n].probed_size = memory->regions[n].unallocated_size = 8ull << 30;
        }
        return sizeof *memory + memory->num_regions * sizeof memory->regions[0];
    }
    return -EINVAL;
}

static void answer_query(struct drm_i915_query *query) {
    struct drm_i915_query_item *item = (void *)query->items_ptr;
    for (__u32 n = 0; n < query->num_items; n++, item++) {
        __u64 answer[64] = {0};
        int size = describe(item->query_id, answer);
        if (size > 0 && item->length >= size)
            memcpy((void *)item->data_ptr, answer, size);
        item->length = size;
    }
}

static int parameter(int name) {
    switch (name) {
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY: return 19200000;
    case I915_PARAM_MMAP_GTT_VERSION: return 4;
    case I915_PARAM_PERF_REVISION: return 0;
    }
    return 1;  // it has whatever is asked for
}

int ioctl(int fd, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *data = va_arg(arguments, void *);
    va_end(arguments);
    if (_IOC_TYPE(request) != DRM_IOCTL_BASE && _IOC_TYPE(request) != DMA_BUF_BASE)
        return syscall(SYS_ioctl, fd, request, data);

#define AS(type) ((struct type *)data)
    switch ((unsigned)request) {
    case DRM_IOCTL_I915_GETPARAM:
        *AS(drm_i915_getparam)->value = parameter(AS(drm_i915_getparam)->param);
        break;
    case DRM_IOCTL_I915_QUERY:
        answer_query(data);
        break;
    case DRM_IOCTL_I915_GEM_CREATE:
    case DRM_IOCTL_I915_GEM_CREATE_EXT:  // which begins alike
        AS(drm_i915_gem_create)->handle = new_handle(AS(drm_i915_gem_create)->size);
        break;
    case DRM_IOCTL_I915_GEM_MMAP_OFFSET:
        AS(drm_i915_gem_mmap_offset)->offset = offsets[AS(drm_i915_gem_mmap_offset)->handle];
        break;
    case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM:
        if (AS(drm_i915_gem_context_param)->param == I915_CONTEXT_PARAM_GTT_SIZE)
            AS(drm_i915_gem_context_param)->value = 1ull << 48;
        break;
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE:
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE_EXT:
    case DRM_IOCTL_SYNCOBJ_CREATE:
        *(__u32 *)data = new_handle(0);  // the first field of each
        break;
    case DRM_IOCTL_GET_CAP:
        AS(drm_get_cap)->value = 1;
        break;
    case DRM_IOCTL_PRIME_HANDLE_TO_FD:
        AS(drm_prime_handle)->fd = dup(fd);
        break;
    case DMA_BUF_IOCTL_EXPORT_SYNC_FILE:
        AS(dma_buf_export_sync_file)->fd = dup(fd);
        break;
    }
    return 0;
}
