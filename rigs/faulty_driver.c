// A Vulkan driver that passes every call on to another, and fails when it is told to.
// faulty_driver.py builds it. It reads these variables each time that it needs them:
//
//   FAULTY_REAL_DRIVER  the library to pass calls on to
//   FAULTY_OPENING      if set, no device can be opened
//   FAULTY_PINNING      if set, importing host memory is refused
//   FAULTY_COMPILER     "all" or "matrix": compiling a kernel crashes, on every device or on those
//                       that were opened for matrix instructions

#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

// Read and written through ctypes. A moment is a submission, a wait or a look at a fence.
atomic_long faulty_moments;       // so far
atomic_long faulty_reset_moment;  // at which the device is lost; 0 for never
atomic_long faulty_refusals;      // of host memory, so far
atomic_long faulty_allocations;   // that have not been freed

// Each device has one queue.
typedef struct {
    VkDevice device;
    VkQueue queue;
    bool has_matrices, lost;
} Opened;

static Opened opened[1024];
static atomic_int opened_count;

#define WRAPPED(X) \
    X(vkCreateDevice) X(vkGetDeviceProcAddr) X(vkGetDeviceQueue) X(vkQueueSubmit) \
    X(vkQueueWaitIdle) X(vkDeviceWaitIdle) X(vkWaitForFences) X(vkGetFenceStatus) \
    X(vkWaitSemaphores) X(vkAllocateMemory) X(vkFreeMemory) X(vkCreateComputePipelines)

#define DECLARE(name) static PFN_##name real_##name;
WRAPPED(DECLARE)

static PFN_vkVoidFunction wrapped(const char *name, PFN_vkVoidFunction function);

// By its device or its queue. The newest first, since a handle may be used again.
static Opened *find(const void *handle) {
    for (int n = opened_count - 1; n >= 0; n--) {
        if (handle == opened[n].device || handle == opened[n].queue) return &opened[n];
    }
    abort();
}

// Counts a moment, and says whether the device outlives it.
static bool survives(const void *handle) {
    Opened *each = find(handle);
    if (!each->lost && ++faulty_moments == faulty_reset_moment) {
        real_vkQueueWaitIdle(each->queue);  // a real reset ends all work, too
        each->lost = true;
    }
    return !each->lost;
}

static VkResult faulty_vkQueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *work,
                                     VkFence fence) {
    return survives(queue) ? real_vkQueueSubmit(queue, count, work, fence) : VK_ERROR_DEVICE_LOST;
}

static VkResult faulty_vkQueueWaitIdle(VkQueue queue) {
    return find(queue)->lost ? VK_ERROR_DEVICE_LOST : real_vkQueueWaitIdle(queue);
}

static VkResult faulty_vkDeviceWaitIdle(VkDevice device) {
    return find(device)->lost ? VK_ERROR_DEVICE_LOST : real_vkDeviceWaitIdle(device);
}

static VkResult faulty_vkWaitForFences(VkDevice device, uint32_t count, const VkFence *fences,
                                       VkBool32 all, uint64_t timeout) {
    if (!survives(device)) return VK_ERROR_DEVICE_LOST;
    return real_vkWaitForFences(device, count, fences, all, timeout);
}

static VkResult faulty_vkGetFenceStatus(VkDevice device, VkFence fence) {
    return survives(device) ? real_vkGetFenceStatus(device, fence) : VK_ERROR_DEVICE_LOST;
}

static VkResult faulty_vkWaitSemaphores(VkDevice device, const VkSemaphoreWaitInfo *semaphores,
                                        uint64_t timeout) {
    if (!survives(device)) return VK_ERROR_DEVICE_LOST;
    return real_vkWaitSemaphores(device, semaphores, timeout);
}

static VkResult faulty_vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo *wanted,
                                        const VkAllocationCallbacks *allocator,
                                        VkDeviceMemory *memory) {
    for (const VkBaseInStructure *link = wanted->pNext; link; link = link->pNext) {
        bool imports = link->sType == VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT;
        if (imports && getenv("FAULTY_PINNING")) {
            faulty_refusals++;
            return VK_ERROR_OUT_OF_DEVICE_MEMORY;
        }
    }
    VkResult result = real_vkAllocateMemory(device, wanted, allocator, memory);
    faulty_allocations += result == VK_SUCCESS;
    return result;
}

static void faulty_vkFreeMemory(VkDevice device, VkDeviceMemory memory,
                                const VkAllocationCallbacks *allocator) {
    faulty_allocations -= memory != VK_NULL_HANDLE;
    real_vkFreeMemory(device, memory, allocator);
}

static VkResult faulty_vkCreateComputePipelines(VkDevice device, VkPipelineCache cache,
                                                uint32_t count,
                                                const VkComputePipelineCreateInfo *wanted,
                                                const VkAllocationCallbacks *allocator,
                                                VkPipeline *pipelines) {
    const char *crashing = getenv("FAULTY_COMPILER");
    if (crashing && (find(device)->has_matrices || !strcmp(crashing, "all"))) raise(SIGSEGV);
    return real_vkCreateComputePipelines(device, cache, count, wanted, allocator, pipelines);
}

static VkResult faulty_vkCreateDevice(VkPhysicalDevice gpu, const VkDeviceCreateInfo *wanted,
                                      const VkAllocationCallbacks *allocator, VkDevice *device) {
    if (getenv("FAULTY_OPENING")) return VK_ERROR_INITIALIZATION_FAILED;
    bool has_matrices = false;
    for (uint32_t n = 0; n < wanted->enabledExtensionCount; n++) {
        has_matrices |= !strcmp(wanted->ppEnabledExtensionNames[n], "VK_KHR_cooperative_matrix");
    }
    VkResult result = real_vkCreateDevice(gpu, wanted, allocator, device);
    if (result == VK_SUCCESS) opened[opened_count++] = (Opened){*device, NULL, has_matrices};
    return result;
}

static void faulty_vkGetDeviceQueue(VkDevice device, uint32_t family, uint32_t index,
                                    VkQueue *queue) {
    real_vkGetDeviceQueue(device, family, index, queue);
    find(device)->queue = *queue;
}

static PFN_vkVoidFunction faulty_vkGetDeviceProcAddr(VkDevice device, const char *name) {
    return wrapped(name, real_vkGetDeviceProcAddr(device, name));
}

static PFN_vkVoidFunction wrapped(const char *name, PFN_vkVoidFunction function) {
#define WRAP(each) \
    if (function && !strcmp(name, #each)) { \
        real_##each = (PFN_##each)function; \
        return (PFN_vkVoidFunction)faulty_##each; \
    }
    WRAPPED(WRAP)
    return function;
}

// What the Vulkan loader asks of a driver.

static void *real_entry(const char *name) {
    return dlsym(dlopen(getenv("FAULTY_REAL_DRIVER"), RTLD_NOW), name);
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    VkResult (*negotiate)(uint32_t *) = real_entry(__func__);
    return negotiate(version);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
    PFN_vkGetInstanceProcAddr look_up = real_entry(__func__);
    return wrapped(name, look_up(instance, name));
}

PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char *name) {
    PFN_vkGetInstanceProcAddr look_up = real_entry(__func__);
    return look_up(instance, name);
}
