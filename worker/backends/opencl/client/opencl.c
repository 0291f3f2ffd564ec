/* The client's libOpenCL. It contains no OpenCL logic: each function sends its arguments to the device
 * server as raw words, then executes the server's instructions (such as reading or writing host memory)
 * until it receives RETURN. worker/device/connection.py is the other end.
 *
 * Every parameter of the OpenCL API is an integer or a pointer, and on x86-64 and arm64 Linux each
 * takes one 64-bit register or stack slot, so one word type fits them all.
 *
 * This code runs inside the student's process and is not trusted. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

typedef uint64_t word;

enum { RETURN, READ, READ_STRING, WRITE, COPY, ALLOCATE, FREE, CALLBACK, CALLBACK_ON_THREAD };
struct request { word function_index, shared_memory_address, arguments[14]; };
/* The meaning of the operands a to e depends on the opcode. */
struct instruction { word opcode, a, b, c, d, e; };
struct callback { struct instruction instruction; struct callback *next; };

char *kernelrank_host_shared_memory;
static int server_fd;
static pthread_mutex_t request_mutex = PTHREAD_MUTEX_INITIALIZER;

static _Noreturn void exit_with_error(const char *operation) {
    fprintf(stderr, "libOpenCL: %s failed: %s\n", operation, strerror(errno));
    if (errno == EFAULT) {
        fputs("An OpenCL call was given a pointer to memory that it cannot use.\n", stderr);
        abort();
    }
    _exit(70);
}

static int get_inherited_fd(const char *variable_name) {
    const char *fd_text = getenv(variable_name);
    if (!fd_text)
        exit_with_error(variable_name);
    return atoi(fd_text);
}

__attribute__((constructor)) static void initialize_client(void) {
    server_fd = get_inherited_fd("KERNELRANK_SERVER_FD");
    int memory_fd = get_inherited_fd("KERNELRANK_ARENA_FD");
    kernelrank_host_shared_memory =
        mmap(NULL, lseek(memory_fd, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, memory_fd, 0);
    if (kernelrank_host_shared_memory == MAP_FAILED)
        exit_with_error("mmap");
    close(memory_fd);
}

static void transfer_bytes(int is_sending, void *data, size_t size) {
    while (size) {
        errno = ECONNRESET;
        ssize_t byte_count =
            is_sending ? send(server_fd, data, size, MSG_NOSIGNAL) : recv(server_fd, data, size, 0);
        if (byte_count > 0)
            data = (char *)data + byte_count, size -= byte_count;
        else if (errno != EINTR)
            exit_with_error("communication with the device server");
    }
}

static void send_word(word value) { transfer_bytes(1, &value, sizeof value); }

/* Return the address of `size` zeroed, page-aligned bytes, as in a driver's mapping, or 0 on failure. */
static word allocate_memory(word size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? 0 : (word)memory;
}

static void execute_instruction(struct instruction instruction) {
    switch (instruction.opcode) {
    case READ:
        transfer_bytes(1, (void *)instruction.a, instruction.b);
        break;
    case READ_STRING:
        instruction.b = strnlen((char *)instruction.a, instruction.b);
        send_word(instruction.b);
        transfer_bytes(1, (void *)instruction.a, instruction.b);
        break;
    case WRITE:
        transfer_bytes(0, (void *)instruction.a, instruction.b);
        break;
    case COPY: /* Copy d contiguous rows of c bytes from b to a, where the row pitch is e. */
        for (word row = 0; row < instruction.d; row++)
            memcpy((char *)instruction.a + row * instruction.e, (char *)instruction.b + row * instruction.c,
                   instruction.c);
        send_word(0);
        break;
    case ALLOCATE:
        send_word(allocate_memory(instruction.a));
        break;
    case FREE:
        munmap((void *)instruction.a, instruction.b);
        break;
    }
}

static void *run_callback(void *pending) {
    struct instruction instruction = ((struct callback *)pending)->instruction;
    free(pending);
    ((void (*)(word, word, word))instruction.a)(instruction.b, instruction.c, instruction.d);
    return NULL;
}

/* Run an event's callback on a new thread, because the calling thread may hold a lock that it needs. */
static void run_callback_on_thread(struct callback *pending) {
    pthread_t thread;
    struct timespec deadline;
    if ((errno = pthread_create(&thread, NULL, run_callback, pending)))
        exit_with_error("pthread_create");
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += 100000000;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;
    if (pthread_timedjoin_np(thread, NULL, &deadline))
        pthread_detach(thread);
}

static word forward_call(struct request request, int returns_status, word errcode) {
    struct callback *callbacks = NULL, **tail = &callbacks;
    struct instruction instruction;
    request.shared_memory_address = (word)kernelrank_host_shared_memory;

    pthread_mutex_lock(&request_mutex);
    transfer_bytes(1, &request, sizeof request);
    while (transfer_bytes(0, &instruction, sizeof instruction), instruction.opcode != RETURN) {
        if (instruction.opcode < CALLBACK) {
            execute_instruction(instruction);
            continue;
        }
        if (!(*tail = malloc(sizeof **tail)))
            exit_with_error("malloc");
        **tail = (struct callback){instruction, NULL};
        tail = &(*tail)->next;
    }
    pthread_mutex_unlock(&request_mutex);

    /* Callbacks may call OpenCL themselves, so they run after the mutex is unlocked. */
    while (callbacks) {
        struct callback *pending = callbacks;
        callbacks = pending->next;
        if (pending->instruction.opcode == CALLBACK)
            run_callback(pending);
        else
            run_callback_on_thread(pending);
    }
    if (errcode)
        *(int32_t *)errcode = instruction.a;
    return returns_status ? instruction.a : instruction.b;
}

/* One stub per function, generated from worker/backends/opencl/server/exports.py. */
#include "exports.inc"
