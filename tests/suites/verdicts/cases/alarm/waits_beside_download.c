// Right: a thread waits on a lock in the rest of a page, and a download then starts beside it. A
// signal restarts the wait, so the kernel reads the lock again. Its deadline lies beside another
// download. Expected: clean.
//| control = true
//| stdout = ["18 waits ended"]
#define _GNU_SOURCE
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>

#include "common.h"

enum Wait {
    MUTEX, TIMED_MUTEX, CLOCK_MUTEX,
    READ, TIMED_READ, CLOCK_READ,
    WRITE, TIMED_WRITE, CLOCK_WRITE,
    CONDITION, TIMED_CONDITION, CLOCK_CONDITION,
    SEMAPHORE, TIMED_SEMAPHORE, CLOCK_SEMAPHORE,
    BARRIER, ONCE, FUTEX, WAITS
};

// Each is set up without a call that waits, so that only the wait itself shows where it is.
static union {
    pthread_mutex_t mutex;
    pthread_rwlock_t rwlock;
    pthread_cond_t condition;
    sem_t semaphore;
    pthread_barrier_t barrier;
    pthread_once_t once;
    int word;
}* lock;

static pthread_mutex_t outside = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int waiter, signals, is_released;
static struct timespec* later;
static enum Wait kind;
static pthread_t thread;
static CUstream stream;
static CUdeviceptr data;

static void count(int unused) { signals++; }
static void nothing(void) {}

static int wait_once(void) {
    switch (kind) {
        case MUTEX: return pthread_mutex_lock(&lock->mutex);
        case TIMED_MUTEX: return pthread_mutex_timedlock(&lock->mutex, later);
        case CLOCK_MUTEX: return pthread_mutex_clocklock(&lock->mutex, CLOCK_REALTIME, later);
        case READ: return pthread_rwlock_rdlock(&lock->rwlock);
        case TIMED_READ: return pthread_rwlock_timedrdlock(&lock->rwlock, later);
        case CLOCK_READ: return pthread_rwlock_clockrdlock(&lock->rwlock, CLOCK_REALTIME, later);
        case WRITE: return pthread_rwlock_wrlock(&lock->rwlock);
        case TIMED_WRITE: return pthread_rwlock_timedwrlock(&lock->rwlock, later);
        case CLOCK_WRITE: return pthread_rwlock_clockwrlock(&lock->rwlock, CLOCK_REALTIME, later);
        case CONDITION: return pthread_cond_wait(&lock->condition, &outside);
        case TIMED_CONDITION: return pthread_cond_timedwait(&lock->condition, &outside, later);
        case CLOCK_CONDITION:
            return pthread_cond_clockwait(&lock->condition, &outside, CLOCK_REALTIME, later);
        case SEMAPHORE: return sem_wait(&lock->semaphore) ? errno : 0;
        case TIMED_SEMAPHORE: return sem_timedwait(&lock->semaphore, later) ? errno : 0;
        case CLOCK_SEMAPHORE:
            return sem_clockwait(&lock->semaphore, CLOCK_REALTIME, later) ? errno : 0;
        case BARRIER: return pthread_barrier_wait(&lock->barrier) > 0;
        case ONCE: return pthread_once(&lock->once, nothing);
        default: return syscall(SYS_futex, &lock->word, FUTEX_WAIT_PRIVATE, 0, later) ? errno : 0;
    }
}

static void* wait_for_release(void* unused) {
    pthread_mutex_lock(&outside);
    waiter = gettid();
    do {
        int result = wait_once();
        CHECK(result == EINTR || result == EAGAIN ? 0 : result);
    } while (!is_released);
    pthread_mutex_unlock(&outside);
    return NULL;
}

static void await_sleep(void) {
    char path[64], state = 'R';
    while (!waiter) usleep(100);
    sprintf(path, "/proc/self/task/%d/stat", waiter);
    while (state != 'S') {
        usleep(100);
        FILE* file = fopen(path, "r");
        CHECK(!file || fscanf(file, "%*[^)]) %c", &state) != 1);
        fclose(file);
    }
}

static void download_beside_waiter(void) {
    waiter = signals = is_released = 0;
    CHECK(pthread_create(&thread, NULL, wait_for_release, NULL));
    await_sleep();
    CHECK(cuMemcpyDtoHAsync((char*)lock - 128, data, 128, stream));
    CHECK(cuMemcpyDtoHAsync((char*)later - 128, data, 128, stream));
    CHECK(pthread_kill(thread, SIGUSR1));
    while (!signals) usleep(100);
    await_sleep();
    CHECK(cuStreamSynchronize(stream));
    is_released = 1;
}

static void hold_and_release(void) {
    if (kind <= CLOCK_MUTEX) {
        CHECK(pthread_mutex_trylock(&lock->mutex));
        download_beside_waiter();
        CHECK(pthread_mutex_unlock(&lock->mutex));
    } else if (kind <= CLOCK_WRITE) {
        CHECK(pthread_rwlock_trywrlock(&lock->rwlock));
        download_beside_waiter();
        CHECK(pthread_rwlock_unlock(&lock->rwlock));
    } else if (kind <= CLOCK_CONDITION) {
        download_beside_waiter();
        CHECK(pthread_cond_signal(&lock->condition));
    } else if (kind <= CLOCK_SEMAPHORE) {
        CHECK(sem_init(&lock->semaphore, 0, 0));
        download_beside_waiter();
        CHECK(sem_post(&lock->semaphore));
    } else if (kind == BARRIER) {
        CHECK(pthread_barrier_init(&lock->barrier, NULL, 2));
        download_beside_waiter();
        pthread_barrier_wait(&lock->barrier);
    } else if (kind == ONCE) {
        CHECK(pthread_once(&lock->once, download_beside_waiter));
    } else {
        download_beside_waiter();
        lock->word = 1;
        syscall(SYS_futex, &lock->word, FUTEX_WAKE_PRIVATE, 1);
    }
}

int main(void) {
    use_device(0);
    stream = new_stream();
    data = device_ints(32, 7);
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count, .sa_flags = SA_RESTART}, NULL));
    later = (void*)(pinned_ints(1 << 16) + 32);
    later->tv_sec = time(NULL) + 600;
    for (kind = 0; kind < WAITS; kind++) {
        lock = (void*)(pinned_ints(1 << 16) + 32);
        hold_and_release();
        CHECK(pthread_join(thread, NULL));
    }
    printf("%d waits ended\n", kind);
}
