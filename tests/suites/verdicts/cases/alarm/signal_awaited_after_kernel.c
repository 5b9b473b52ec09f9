// After a kernel that keeps every core busy, the program's only thread blocks a signal and waits
// for it. Expected: clean, since the threads that ran the kernel do not take the signal.
// Only the mock promises that: under NVIDIA's driver 580, the signal kills the process.
//| gpu = false
//| stdout = ["taken 3"]
#include <signal.h>

#include "common.h"

int main(void) {
    use_device(0);
    CUfunction increment = common_kernel("increment");
    int count = 1 << 20, taken = 0;
    CUdeviceptr data = device_ints(count, 0);
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGUSR1);

    for (int round = 0; round < 3; round++) {
        LAUNCH(increment, 1024, 256, NULL, &data, &count);
        CHECK(cuCtxSynchronize());
        CHECK(sigprocmask(SIG_BLOCK, &awaited, NULL));
        CHECK(kill(getpid(), SIGUSR1));
        taken += sigwaitinfo(&awaited, NULL) == SIGUSR1;
        CHECK(sigprocmask(SIG_UNBLOCK, &awaited, NULL));
    }
    printf("taken %d\n", taken);
}
