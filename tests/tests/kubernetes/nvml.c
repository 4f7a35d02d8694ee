/* Stands in for NVML. A handle is a GPU's bus, times 256, plus a slice's GPU instance. Calls are logged to LOG. */

#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int note(const char *call) {
    FILE *log = fopen(LOG, "a");
    return !log || fputs(call, log) < 0 || fclose(log);
}

/* NVML holds every GPU open until its last user has shut it down. A test can give one the numbers of /dev/full. */
static int held, users;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int nvmlInit_v2(void) {
    pthread_mutex_lock(&lock);
    if (users++ == 0) held = open("/dev/full", O_RDONLY | O_CLOEXEC);
    pthread_mutex_unlock(&lock);
    return note("init\n");
}

int nvmlShutdown(void) {
    pthread_mutex_lock(&lock);
    if (--users == 0) close(held);
    pthread_mutex_unlock(&lock);
    return note("shutdown\n");
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, uintptr_t *handle) {
    unsigned bus = 0;
    int found = sscanf(address, "%*x:%x", &bus);
    *handle = bus << 8;
    return found != 1;
}

int nvmlDeviceGetTemperature(uintptr_t handle, int sensor, unsigned *celsius) { return *celsius = 77, 0; }
int nvmlDeviceGetMaxMigDeviceCount(uintptr_t handle, unsigned *count) { return *count = 7, 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(uintptr_t gpu, unsigned index, uintptr_t *slice) { return *slice = gpu + 7 + index, 0; }
int nvmlDeviceGetGpuInstanceId(uintptr_t slice, unsigned *id) { return *id = slice & 255, 0; }
int nvmlDeviceGetComputeInstanceId(uintptr_t slice, unsigned *id) { return *id = 0, 0; }

/* A test names the one process that computes, on every GPU, in a variable. */
int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t handle, unsigned *count, unsigned *first_pid) {
    const char *pid = getenv("COMPUTING_PID");
    const int insufficient_size = 7, has_room = *count > 0;
    *count = pid != NULL;
    if (pid && has_room) *first_pid = atoi(pid);
    return pid && !has_room ? insufficient_size : 0;
}

int nvmlDeviceGetUUID(uintptr_t slice, char *uuid, unsigned length) {
    return snprintf(uuid, length, "MIG-%08x-0000-5000-8000-000000000000", (unsigned)slice) < 0;
}
