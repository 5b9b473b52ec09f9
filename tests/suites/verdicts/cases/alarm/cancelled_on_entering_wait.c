// Right: a thread is cancelled as it enters each kind of wait, and unwinds to its start, as C++ needs
// for destructors. Expected: clean.
//| control = true
//| stdout = ["unwound 4"]
#include <pthread.h>
#include <semaphore.h>
#include <unwind.h>

#include "common.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static sem_t semaphore;
static int unwound;

// Plain C has no destructors, so this stands in for the routine that would run them.
__attribute__((used)) static _Unwind_Reason_Code count_frame(void) {
    unwound++;
    return _URC_CONTINUE_UNWIND;
}

static void* wait_cancelled(void* kind) {
    __asm__(".cfi_personality 0x1b, count_frame");
    struct timespec later = {time(NULL) + 600};
    pthread_mutex_trylock(&mutex);
    pthread_cancel(pthread_self());
    switch ((long)kind) {
        case 0: sem_wait(&semaphore); break;
        case 1: sem_timedwait(&semaphore, &later); break;
        case 2: pthread_cond_wait(&condition, &mutex); break;
        case 3: pthread_cond_timedwait(&condition, &mutex, &later); break;
    }
    return NULL;
}

int main(void) {
    use_device(0);
    CHECK(sem_init(&semaphore, 0, 0));
    for (long kind = 0; kind < 4; kind++) {
        pthread_t thread;
        CHECK(pthread_mutex_init(&mutex, NULL));
        CHECK(pthread_create(&thread, NULL, wait_cancelled, (void*)kind));
        CHECK(pthread_join(thread, NULL));
    }
    printf("unwound %d\n", unwound);
}
