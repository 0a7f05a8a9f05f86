// A libcuda.so for machines without a GPU. Device memory is host memory, and a launch runs its threads one after
// another, from C that translate.py makes of the PTX. Calls that change nothing here are added by __init__.py.
//
// STAND_IN_GPUS        how many devices there are
// STAND_IN_CAPABILITY  their compute capability, such as 90
// STAND_IN_TRANSLATE   the command that builds a module's library
// STAND_IN_LOG         a file that gets a line for each context, module, buffer, launch and wait
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201, INVALID_PTX = 218 };
enum { INVALID_HANDLE = 400, FIRST_CONTEXT = 0x1000, MOST_BUFFERS = 65536 };

typedef void Task(void *parameter, unsigned block, unsigned thread, unsigned blocks, unsigned threads);
typedef struct { void *library; intptr_t context; } Module;
typedef struct { Task *task; intptr_t context; char name[200]; } Function;
typedef struct { unsigned grid[3], block[3], shared; void *stream, *attributes; unsigned count; } LaunchConfig;
typedef struct { char *start; size_t size; intptr_t context; } Buffer;

static __thread intptr_t current;
static Buffer buffers[MOST_BUFFERS];
static pthread_mutex_t buffers_lock = PTHREAD_MUTEX_INITIALIZER;

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

static void note(const char *format, ...) {
    FILE *log = getenv("STAND_IN_LOG") ? fopen(getenv("STAND_IN_LOG"), "a") : NULL;
    if (!log) return;
    va_list values;
    va_start(values, format);
    fprintf(log, "%d %ld ", getpid(), current ? current - FIRST_CONTEXT : -1);
    vfprintf(log, format, values);
    va_end(values);
    fclose(log);
}

int cuInit(unsigned flags) { return setting("CUDA_VISIBLE_DEVICES", 0) < 0 ? NO_DEVICE : 0; }
int cuDriverGetVersion(int *version) { return *version = 12080, 0; }
int cuGetErrorString(int error, const char **text) { return *text = "the stand-in driver refuses", 0; }
int cuGetErrorName(int error, const char **text) { return cuGetErrorString(error, text); }

int cuDeviceGetCount(int *count) { return *count = setting("STAND_IN_GPUS", 1), 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, ordinal >= setting("STAND_IN_GPUS", 1); }
int cuDeviceGetName(char *name, int room, int device) { return snprintf(name, room, "Stand-in %d", device), 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { return *free = *total = 4ul << 30, 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int capability = setting("STAND_IN_CAPABILITY", 90);
    int values[200] = {[2] = 1024, [16] = 2, [39] = 2048, [75] = capability / 10, [76] = capability % 10,
                       [106] = 32, [115] = 1};
    return *value = values[attribute], 0;
}

int cuCtxGetCurrent(intptr_t *context) { return *context = current, 0; }
int cuCtxGetDevice(int *device) { return *device = current - FIRST_CONTEXT, current ? 0 : INVALID_CONTEXT; }
int cuCtxSetCurrent(intptr_t context) { return current = context, 0; }
int cuDevicePrimaryCtxRetain(intptr_t *context, int device) {
    note("context %d\n", device);
    return *context = FIRST_CONTEXT + device, 0;
}

int cuMemAlloc_v2(void **address, size_t size) {
    if (!current) return INVALID_CONTEXT;
    if (size > 4ul << 30 || posix_memalign(address, 256, size)) return OUT_OF_MEMORY;
    pthread_mutex_lock(&buffers_lock);
    Buffer *unused = buffers;
    while (unused->start) unused++;
    *unused = (Buffer){*address, size, current};
    pthread_mutex_unlock(&buffers_lock);
    note("buffer %p %zu\n", *address, size);
    return 0;
}

static Buffer *buffer_at(char *address) {
    for (Buffer *buffer = buffers; buffer < buffers + MOST_BUFFERS; buffer++)
        if (buffer->start && buffer->start <= address && address < buffer->start + buffer->size) return buffer;
    return NULL;
}

int cuMemFree_v2(void *address) {
    Buffer *buffer = buffer_at(address);
    if (!buffer) return INVALID_VALUE;
    memset(address, 0xAB, buffer->size < 1 << 20 ? buffer->size : 0);  // so that a later use shows
    buffer->start = NULL;
    return free(address), 0;
}

int cuPointerGetAttribute(int *value, int attribute, char *address) {
    Buffer *buffer = buffer_at(address);
    if (!buffer) return INVALID_VALUE;
    return *value = attribute == 2 ? 2 : buffer->context - FIRST_CONTEXT, 0;  // the memory type, or the ordinal
}

int cuMemAllocAsync(void **address, size_t size, void *stream) { return cuMemAlloc_v2(address, size); }
int cuMemFreeAsync(void *address, void *stream) { return cuMemFree_v2(address); }
int cuMemHostAlloc(void **address, size_t size, unsigned flags) { return *address = malloc(size), 0; }
int cuMemcpyHtoD_v2(void *target, void *source, size_t size) { return memcpy(target, source, size), 0; }
int cuMemcpyDtoH_v2(void *target, void *source, size_t size) { return memcpy(target, source, size), 0; }
int cuMemcpyHtoDAsync_v2(void *target, void *source, size_t size) { return memcpy(target, source, size), 0; }
int cuMemcpyDtoHAsync_v2(void *target, void *source, size_t size) { return memcpy(target, source, size), 0; }
int cuMemsetD8_v2(char *target, char value, size_t size) { return buffer_at(target) && !memset(target, value, size); }
int cuMemsetD32_v2(int *target, int value, size_t count) {
    while (count) target[--count] = value;
    return 0;
}

int cuEventCreate(intptr_t *event, unsigned flags) { return *event = current, current ? 0 : INVALID_CONTEXT; }
int cuEventRecord(intptr_t event, void *stream) { return event == current ? 0 : INVALID_HANDLE; }
int cuEventElapsedTime(float *milliseconds) { return *milliseconds = 1, 0; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = 0, 0; }
int cuStreamGetId(uintptr_t stream, uint64_t *id) { return *id = stream, 0; }
int cuStreamWaitEvent(void *stream) { return note("wait %lu\n", (uintptr_t)stream), 0; }

int cuModuleLoadData(Module **module, const char *ptx) {
    if (!current) return INVALID_CONTEXT;
    *module = calloc(1, sizeof(Module));
    (*module)->context = current;
    if (strstr(ptx, "runtime_initialize")) return 0;  // Taichi's own support code, which only fields need
    char path[] = "/tmp/stand-in-XXXXXX", command[4096], library[4096] = "";
    FILE *text = fdopen(mkstemp(path), "w");
    fputs(ptx, text);
    fclose(text);
    snprintf(command, sizeof command, "%s %s", getenv("STAND_IN_TRANSLATE"), path);
    FILE *output = popen(command, "r");
    if (fgets(library, sizeof library, output)) (*module)->library = dlopen(library, RTLD_NOW);
    pclose(output);
    unlink(path);
    note("module %s\n", library);
    return (*module)->library ? 0 : INVALID_PTX;
}

// Taichi's way to load. In the compiler process nothing needs to run, which spares the translation.
int cuModuleLoadDataEx(Module **module, const char *ptx) {
    char folder[4096] = "";
    return cuModuleLoadData(module, strstr(getcwd(folder, sizeof folder), "-ptx-") ? "runtime_initialize" : ptx);
}

int cuModuleGetFunction(Function **function, Module *module, const char *name) {
    *function = calloc(1, sizeof(Function));
    **function = (Function){module->library ? dlsym(module->library, name) : NULL, module->context};
    strncpy((*function)->name, name, sizeof (*function)->name - 1);
    return module->library && !(*function)->task ? INVALID_VALUE : 0;
}

static int launch(Function *function, unsigned blocks, unsigned threads, void *stream, void **parameters) {
    if (function->context != current) return INVALID_HANDLE;
    if (!function->task) return 0;
    note("launch %lu %u %u %s\n", (uintptr_t)stream, blocks, threads, function->name);
    for (unsigned block = 0; block < blocks; block++)
        for (unsigned thread = 0; thread < threads; thread++)
            function->task(parameters[0], block, thread, blocks, threads);
    return 0;
}

int cuLaunchKernel(Function *function, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty,
                   unsigned tz, unsigned shared, void *stream, void **parameters) {
    return launch(function, blocks, threads, stream, parameters);
}

int cuLaunchKernelEx(LaunchConfig *config, Function *function, void **parameters) {
    return launch(function, config->grid[0], config->block[0], config->stream, parameters);
}
