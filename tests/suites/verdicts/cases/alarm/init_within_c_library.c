// Right: a thread has just entered a function of the C library when CUDA starts, as any busy thread
// may have. The trap flag stops it there. In some runs it blocks SIGSEGV. Expected: clean.
//| control = true
//| stdout = ["stopped at every early instruction"]
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <x86intrin.h>

#include "common.h"

#define TRAP_FLAG 0x100

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static sem_t semaphore;
static long (*function)(void*);
static volatile int steps_left, has_entered, is_blocking;

static void* start_cuda(void* unused) {
    CHECK(cuInit(0));
    return NULL;
}

static void step(int signal, siginfo_t* info, void* context) {
    greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
    has_entered |= registers[REG_RIP] == (greg_t)function;
    if (has_entered && steps_left-- == 0) {
        registers[REG_EFL] &= ~TRAP_FLAG;
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, start_cuda, NULL) || pthread_join(thread, NULL));
    }
}

// CUDA starts once in a process, so each stop has its own.
static void stop_in(const char* name, void* argument, int steps) {
    int status;
    if (fork() == 0) {
        function = dlsym(RTLD_DEFAULT, name);
        steps_left = steps;
        sigset_t faults;
        sigemptyset(&faults);
        sigaddset(&faults, SIGSEGV);
        if (is_blocking) pthread_sigmask(SIG_BLOCK, &faults, NULL);
        __writeeflags(__readeflags() | TRAP_FLAG);
        int result = function(argument);
        exit(result != 0 || steps_left != -1);
    }
    wait(&status);
    CHECK(status);
}

int main(void) {
    CHECK(sem_init(&semaphore, 0, 1));
    struct sigaction action = {.sa_sigaction = step, .sa_flags = SA_SIGINFO | SA_NODEFER};
    CHECK(sigaction(SIGTRAP, &action, NULL));
    for (is_blocking = 0; is_blocking < 2; is_blocking++) {
        for (int steps = 0; steps < 5; steps++) {
            stop_in("syscall", (void*)SYS_sched_yield, steps);
            stop_in("pthread_mutex_lock", &mutex, steps);
            stop_in("pthread_rwlock_rdlock", &rwlock, steps);
            stop_in("sem_wait", &semaphore, steps);
        }
    }
    puts("stopped at every early instruction");
}
