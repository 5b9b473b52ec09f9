// Right: the host polls a flag before it reuses its input, and the flag's page also holds a mutex.
// Expected: clean, though the guard cannot watch that page.
//| control = true
//| stdout = ["uploaded 3"]
#include <pthread.h>

#include "common.h"

int main(void) {
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr data = device_ints(32, 0);
    int* input = pinned_ints(1 << 16);
    struct {
        pthread_mutex_t mutex;
        volatile int round;
    }* shared = (void*)pinned_ints(1 << 16);

    for (int round = 1; round <= 3; round++) {
        pthread_mutex_lock(&shared->mutex);
        input[0] = round;
        CHECK(cuMemcpyHtoDAsync(data, input, 128, stream));
        CHECK(cuMemcpyDtoHAsync((void*)&shared->round, data, sizeof(int), stream));
        pthread_mutex_unlock(&shared->mutex);
        while (shared->round != round) usleep(100);
    }
    CHECK(cuStreamSynchronize(stream));
    printf("uploaded %d\n", read_int(data));
}
