// A stand-in for libnvidia-ml.so.1. A GPU is a folder under $STAND_IN_GPUS, named by its UUID, with a file for each
// value. A missing file is a missing feature, and a file without a number is a GPU that does not answer.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15 };
enum { TICK_MILLISECONDS = 250 };

static int value(const char *gpu, const char *name, unsigned long long *number) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s/%s", getenv("STAND_IN_GPUS"), gpu, name);
    FILE *file = fopen(path, "r");
    *number = 0;
    if (!file) return NOT_SUPPORTED;
    int fields = fscanf(file, "%llu", number);
    fclose(file);
    return fields == 1 ? SUCCESS : GPU_IS_LOST;
}

static int small_value(const char *gpu, const char *name, unsigned *number) {
    unsigned long long wide;
    int status = value(gpu, name, &wide);
    *number = wide;
    return status;
}

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetHandleByUUID(const char *uuid, const char **gpu) {
    unsigned processes;
    if (small_value(uuid, "processes", &processes) == NOT_SUPPORTED) return NOT_FOUND;
    *gpu = strdup(uuid);
    return SUCCESS;
}

int nvmlDeviceGetTotalEnergyConsumption(const char *gpu, unsigned long long *millijoules) {
    unsigned long long each_tick;
    struct timespec now;
    value(gpu, "millijoules_each_tick", &each_tick);
    clock_gettime(CLOCK_MONOTONIC, &now);
    int status = value(gpu, "millijoules", millijoules);
    *millijoules += (now.tv_sec * 1000 + now.tv_nsec / 1000000) / TICK_MILLISECONDS * each_tick;
    return status;
}

int nvmlDeviceGetPowerUsage(const char *gpu, unsigned *milliwatts) {
    return small_value(gpu, "milliwatts", milliwatts);
}

int nvmlDeviceGetComputeRunningProcesses_v3(const char *gpu, unsigned *count, void *list) {
    int status = small_value(gpu, "processes", count);
    return *count > 0 && !list ? INSUFFICIENT_SIZE : status;
}

int nvmlDeviceGetMigMode(const char *gpu, unsigned *current, unsigned *pending) {
    *pending = 0;
    return small_value(gpu, "mig", current);
}
