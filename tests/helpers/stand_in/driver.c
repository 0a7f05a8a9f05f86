// A libcuda.so for machines without a GPU. Device memory is host memory, and a launch runs its threads one after
// another, from C that translate.py makes of the PTX. Calls that change nothing here are added by __init__.py.
//
// STAND_IN_GPUS        how many devices there are
// STAND_IN_CAPABILITY  their compute capability, such as 90
// STAND_IN_POOLS       0 for devices without memory pools
// STAND_IN_TRANSLATE   the command that builds a module's library
// STAND_IN_FAULT       "crash", "hang" or "fail", for what a direct launch does
// STAND_IN_FAULTY_GPU  the first visible device of the processes in which it does so
// STAND_IN_LOG         a file that gets a line for each context, module, buffer, copy, launch and wait
// STAND_IN_SCHEDULE    when the work on streams runs (see queues.h)
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "queues.h"

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201, INVALID_PTX = 218 };
enum { INVALID_HANDLE = 400, FIRST_CONTEXT = 0x1000, NOT_READY = 600, MOST_BUFFERS = 65536, MOST_LOCKED = 1024 };

typedef void Task(void *parameter, unsigned block, unsigned thread, unsigned blocks, unsigned threads);
typedef struct { void *library; intptr_t context; size_t parameter_size; } Module;
typedef struct { Task *task; intptr_t context; size_t parameter_size; char name[200]; } Function;
typedef struct { unsigned grid[3], block[3], shared; void *stream, *attributes; unsigned count; } LaunchConfig;
typedef struct { char *start; size_t size; intptr_t context; } Buffer;
typedef struct { intptr_t context; Point recorded; } Event;
typedef struct { void *target, *source; size_t size; } Copy;
typedef struct { Task *task; unsigned blocks, threads; char parameter[]; } Launch;

static __thread intptr_t current;
static Buffer buffers[MOST_BUFFERS], locked[MOST_LOCKED];  // on the device, and page-locked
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
                       [106] = 32, [115] = setting("STAND_IN_POOLS", 1)};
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
    reach_all();
    memset(address, 0xAB, buffer->size < 1 << 20 ? buffer->size : 0);  // so that a later use shows
    buffer->start = NULL;
    return free(address), 0;
}

int cuPointerGetAttribute(int *value, int attribute, char *address) {
    Buffer *buffer = buffer_at(address);
    if (!buffer) return INVALID_VALUE;
    return *value = attribute == 2 ? 2 : buffer->context - FIRST_CONTEXT, 0;  // the memory type, or the ordinal
}

int cuMemAllocAsync(void **address, size_t size, void *stream) {
    return setting("STAND_IN_POOLS", 1) ? cuMemAlloc_v2(address, size) : 801;  // not supported
}
int cuMemFreeAsync(void *address, void *stream) { return cuMemFree_v2(address); }

static Buffer *locked_at(char *address) {
    for (Buffer *buffer = locked; buffer < locked + MOST_LOCKED; buffer++)
        if (buffer->start && buffer->start <= address && address < buffer->start + buffer->size) return buffer;
    return NULL;
}

int cuMemHostRegister_v2(void *address, size_t size, unsigned flags) {
    pthread_mutex_lock(&buffers_lock);
    Buffer *unused = locked;
    while (unused->start) unused++;
    *unused = (Buffer){address, size, current};
    return pthread_mutex_unlock(&buffers_lock);
}

int cuMemHostUnregister(void *address) { return locked_at(address)->start = NULL, 0; }
int cuMemHostAlloc(void **address, size_t size) { return cuMemHostRegister_v2(*address = malloc(size), size, 0); }

// Only for host memory's type and buffer id, in that order.
int cuPointerGetAttributes(unsigned count, int *attributes, void **values, char *address) {
    Buffer *buffer = locked_at(address);
    return *(unsigned *)values[0] = buffer != NULL, *(uint64_t *)values[1] = (uintptr_t)buffer, 0;
}

static void run_copy(void *data) {
    Copy *copy = data;
    memcpy(copy->target, copy->source, copy->size);
}

// As with the real driver, only a copy of page-locked memory outlasts its call, and it must lie in one allocation.
static int copy_on(uintptr_t stream, Copy copy, char *on_host) {
    Buffer *buffer = locked_at(on_host);
    if (buffer && buffer != locked_at(on_host + copy.size - 1)) return INVALID_VALUE;
    note("copy %lu %lu %zu\n", stream, (uintptr_t)on_host, copy.size);
    enqueue(stream, run_copy, memcpy(malloc(sizeof copy), &copy, sizeof copy), (Point){0});
    if (!buffer) reach(end_of(stream));
    return 0;
}

// Only between host memories.
int cuMemcpyAsync(void *target, char *source, size_t size, uintptr_t stream) {
    if (!current) return INVALID_CONTEXT;
    if (locked_at(source) && locked_at(source) != locked_at(source + size - 1)) return INVALID_VALUE;
    return reach(end_of(stream)), memcpy(target, source, size), 0;
}

int cuMemcpyHtoD_v2(void *target, void *source, size_t size) { return reach_all(), memcpy(target, source, size), 0; }
int cuMemcpyDtoH_v2(void *target, void *source, size_t size) { return reach_all(), memcpy(target, source, size), 0; }
int cuMemcpyHtoDAsync_v2(void *target, void *source, size_t size, uintptr_t stream) {
    return copy_on(stream, (Copy){target, source, size}, source);
}
int cuMemcpyDtoHAsync_v2(void *target, void *source, size_t size, uintptr_t stream) {
    return copy_on(stream, (Copy){target, source, size}, target);
}
int cuMemsetD8_v2(char *target, char value, size_t size) { return buffer_at(target) && !memset(target, value, size); }
int cuMemsetD32_v2(int *target, int value, size_t count) {
    while (count) target[--count] = value;
    return 0;
}

int cuEventCreate(Event **event, unsigned flags) {
    *(*event = malloc(sizeof(Event))) = (Event){current};
    return current ? 0 : INVALID_CONTEXT;
}
int cuEventRecord(Event *event, uintptr_t stream) {
    return event->recorded = end_of(stream), event->context == current ? 0 : INVALID_HANDLE;
}
int cuEventQuery(Event *event) { return is_reached(event->recorded) ? 0 : NOT_READY; }
int cuEventSynchronize(Event *event) { return reach(event->recorded), 0; }
int cuStreamSynchronize(uintptr_t stream) { return reach(end_of(stream)), 0; }
int cuCtxSynchronize(void) { return reach_all(), 0; }
int cuEventElapsedTime(float *milliseconds) { return *milliseconds = 1, 0; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = 0, 0; }
int cuStreamGetId(uintptr_t stream, uint64_t *id) { return *id = stream, 0; }
int cuStreamCreateWithPriority(uintptr_t *stream) {
    static uintptr_t next = 1000;
    return *stream = __sync_fetch_and_add(&next, 1), 0;
}
int cuStreamCreate(uintptr_t *stream) { return cuStreamCreateWithPriority(stream); }
int cuStreamDestroy_v2(uintptr_t stream) {
    Queue *queue = end_of(stream).queue;
    if (queue) queue->is_destroyed = 1;  // its work still runs
    return 0;
}

static void do_nothing(void *data) {}

int cuStreamWaitEvent(uintptr_t stream, Event *event) {
    note("wait %lu\n", stream);
    return enqueue(stream, do_nothing, NULL, event->recorded), 0;
}

int cuModuleLoadData(Module **module, const char *ptx) {
    if (!current) return INVALID_CONTEXT;
    *module = calloc(1, sizeof(Module));
    (*module)->context = current;
    if (strstr(ptx, "runtime_initialize")) return 0;  // Taichi's own support code, which only fields need
    sscanf(strstr(strstr(ptx, ".entry"), "_param_0["), "_param_0[%zu]", &(*module)->parameter_size);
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
    (*function)->parameter_size = module->parameter_size;
    strncpy((*function)->name, name, sizeof (*function)->name - 1);
    return module->library && !(*function)->task ? INVALID_VALUE : 0;
}

static void run_launch(void *data) {
    Launch *work = data;
    for (unsigned block = 0; block < work->blocks; block++)
        for (unsigned thread = 0; thread < work->threads; thread++)
            work->task(work->parameter, block, thread, work->blocks, work->threads);
}

static int launch(Function *function, unsigned blocks, unsigned threads, void *stream, void **parameters) {
    if (function->context != current) return INVALID_HANDLE;
    if (!function->task) return 0;
    note("launch %lu %u %u %s\n", (uintptr_t)stream, blocks, threads, function->name);
    Launch *work = malloc(sizeof(Launch) + function->parameter_size);
    *work = (Launch){function->task, blocks, threads};
    memcpy(work->parameter, parameters[0], function->parameter_size);
    return enqueue((uintptr_t)stream, run_launch, work, (Point){0}), 0;
}

int cuLaunchKernel(Function *function, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty,
                   unsigned tz, unsigned shared, void *stream, void **parameters) {
    return launch(function, blocks, threads, stream, parameters);
}

int cuLaunchKernelEx(LaunchConfig *config, Function *function, void **parameters) {
    const char *fault = setting("CUDA_VISIBLE_DEVICES", 0) == setting("STAND_IN_FAULTY_GPU", 0)
                            ? getenv("STAND_IN_FAULT") : NULL;
    if (fault && !strcmp(fault, "crash")) abort();
    if (fault && !strcmp(fault, "fail")) return 700;  // an illegal address
    while (fault && !strcmp(fault, "hang")) pause();
    return launch(function, config->grid[0], config->block[0], config->stream, parameters);
}
