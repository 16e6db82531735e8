/* The scenarios' main program, and the helpers of harness.h. */
#include "elements.h"
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int rank, ranks;

static struct {
    char name[96];
    void (*run)(void);
} scenarios[128];
static int scenario_count;
static const char *running = "start-up";

void add_scenario(const char *file, const char *name, void (*run)(void)) {
    if (scenario_count == LENGTH(scenarios)) abort();
    snprintf(scenarios[scenario_count].name, sizeof scenarios->name, "%.*s.%s", (int)strcspn(file, "."), file,
             name);
    scenarios[scenario_count++].run = run;
}

void fail(const char *file, int line, const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "FAILED %s on rank %d of %d, %s:%d: %s\n", running, rank, ranks, file, line, message);
    exit(1);
}

void measured(const char *name, long long value) {
    if (rank == 0) dprintf(STDOUT_FILENO, "measured %s %lld\n", name, value);
}

void *allocate(size_t bytes) {
    void *memory = malloc(bytes ? bytes : 1);
    EXPECT(memory, "no memory for %zu bytes", bytes);
    return memset(memory, CANARY, bytes);
}

void expect_canaries(const void *memory, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        EXPECT(((const uint8_t *)memory)[i] == CANARY, "byte %zu of a gap was overwritten", i);
}

int rank_in(MPI_Comm comm) {
    int own;
    MPI_Comm_rank(comm, &own);
    return own;
}

int size_of(MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

MPI_Comm first_ranks(int count) {
    MPI_Comm comm;
    MPI_Comm_split(WORLD, rank < count ? 0 : MPI_UNDEFINED, rank, &comm);
    return comm;
}

void expect_sum_of_ranks(MPI_Comm comm) {
    int own = rank_in(comm), sum = -1;
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, comm);
    EXPECT_EQUAL(sum, sum_below(size_of(comm)));
}

void meet_outside_mpi(void) {
    static int meetings;
    char name[32];
    snprintf(name, sizeof name, "meeting-%d", meetings++);
    int file = open(name, O_CREAT | O_WRONLY | O_APPEND, 0600);
    EXPECT(write(file, "x", 1) == 1, "cannot write %s", name);
    for (int waited_ms = 0; lseek(file, 0, SEEK_END) < ranks; waited_ms++) {
        EXPECT(waited_ms < 30000, "a rank is still inside MPI, waiting for one that has left");
        usleep(1000);
    }
    close(file);
}

long long segment_bytes(void) {
    static const char segment[] = "/memfd:tiercoll";
    long long bytes = 0;
    glob_t found;
    glob("/proc/self/fd/*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char target[64] = "";
        struct stat status;
        if (readlink(found.gl_pathv[i], target, sizeof target - 1) > 0 &&
            !strncmp(target, segment, strlen(segment)) && !stat(found.gl_pathv[i], &status))
            bytes += 512LL * status.st_blocks;
    }
    globfree(&found);
    return bytes;
}

int open_descriptors(void) {
    glob_t found;
    glob("/proc/self/fd/*", 0, NULL, &found);
    int count = (int)found.gl_pathc;
    globfree(&found);
    return count;
}

static void run_matching(const char *wanted) {
    size_t length = strlen(wanted);
    int matches = 0;
    for (int i = 0; i < scenario_count; i++) {
        const char *name = scenarios[i].name;
        if (strncmp(name, wanted, length) || (name[length] && name[length] != '.')) continue;
        running = name;
        scenarios[i].run();
        if (rank == 0) dprintf(STDOUT_FILENO, "passed %s\n", name);
        matches++;
    }
    EXPECT(matches, "no scenario is named %s", wanted);
}

int main(int argc, char **argv) {
    bool threads = argc > 1 && !strcmp(argv[1], "--threads");
    int wanted = threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    setlinebuf(stdout);
    rank = rank_in(WORLD);
    ranks = size_of(WORLD);
    EXPECT(provided >= wanted, "this MPI has no MPI_THREAD_MULTIPLE");
    for (int i = 1 + threads; i < argc; i++) run_matching(argv[i]);
    running = "finalization";
    free_handles();
    return MPI_Finalize();
}
