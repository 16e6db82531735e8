/* A test double of libsharp_coll, for ranks that are threads of one process. It aborts on any misuse.
 *
 * The list of devices gives it orders:
 *   CALL CODE RANK SKIP TIMES   after SKIP such calls, answer the next TIMES with CODE, on RANK or with -1 on all
 *   quota N                     have at most N groups at once
 *   old                         have no streaming tree, and no 8-bit types
 *
 * Records are read at their byte offsets, so that they are a check on the binding's structures. */
#include <assert.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define AT(type, record, offset) (*(type *)((char *)(record) + (offset)))
enum { MOST = 8, DEPTH = 4, U64 = 2, F64 = 5, I8 = 11, MAX = 0, SUM = 2, OUT_OF_BAND = -15 };
enum kind { BARRIER, ALLREDUCE, BCAST, ALLGATHER };

struct buffer { char *address; size_t len; };
struct call { enum kind kind; int datatype, detail; struct buffer from, to; };
struct request { struct call call; int done; };
/* What a job's ranks share: their requests, by the number of the call. */
struct job { uint64_t id; struct request *requests[DEPTH][MOST]; struct job *next; };
struct context {
    struct job *job;
    int rank, size, calls, has_group;
    int (*bcast)(void *, void *, int, int), (*barrier)(void *), (*gather)(void *, int, void *, void *, int);
    char order[16];
    int code, victim, skip, times;
    struct buffer registered;
};

const struct { const char *devices; int polls, timeout, flags, reserved[3]; } sharp_coll_default_config = {"", 77, -1};
/* What is live, and the calls on the low-latency and on the streaming tree. */
_Atomic int double_counts[3];
static _Atomic int groups;
static struct job *jobs;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int ordered(struct context *context, const char *order) { return !strcmp(context->order, order); }

static int refuses(struct context *context, const char *call) {
    int applies = ordered(context, call) && (context->victim < 0 || context->victim == context->rank);
    return applies && context->skip-- <= 0 && context->times-- > 0;
}

/* Uses each out-of-band call, and gives all ranks the last one's `verdict`. */
static int meet(struct context *context, void *meeting, int verdict) {
    int ranks[MOST], last = context->size - 1;
    if (context->gather(meeting, last, &context->rank, context->rank == last ? ranks : NULL, sizeof(int))) return OUT_OF_BAND;
    for (int rank = 0; context->rank == last && rank <= last; rank++) assert(ranks[rank] == rank);
    return context->bcast(meeting, &verdict, sizeof verdict, last) || context->barrier(meeting) ? OUT_OF_BAND : verdict;
}

int sharp_coll_init(void *spec, struct context **made) {
    struct context context = {.rank = AT(int, spec, 8), .size = AT(int, spec, 12)};
    memcpy(&context.bcast, &AT(char, spec, 64), 3 * sizeof(void *));
    assert(AT(int, spec, 40) == 77 && AT(int, spec, 48) == 3 && AT(int, spec, 92) == 1 && context.size <= MOST);
    sscanf(AT(char *, spec, 32), "%15s %d %d %d %d", context.order, &context.code, &context.victim, &context.skip, &context.times);
    if (refuses(&context, "init")) return context.code;
    int status = meet(&context, AT(void *, spec, 96), 0);
    if (status) return status;

    pthread_mutex_lock(&lock);
    for (context.job = jobs; context.job && context.job->id != AT(uint64_t, spec, 0);) context.job = context.job->next;
    if (!context.job) {
        context.job = malloc(sizeof(struct job));
        *context.job = (struct job){.id = AT(uint64_t, spec, 0), .next = jobs};
        jobs = context.job;
    }
    pthread_mutex_unlock(&lock);
    *made = memcpy(malloc(sizeof context), &context, sizeof context);
    double_counts[0]++;
    return 0;
}

int sharp_coll_caps_query(struct context *context, void *caps) {
    memset(caps, 0, 112);
    AT(uint64_t, caps, 24) = ordered(context, "old") ? 0x1ff : 0xfff;
    AT(uint64_t, caps, 40) = 0xff7;
    AT(uint64_t, caps, 48) = ordered(context, "old") ? 1 : 5;
    return refuses(context, "caps") ? context->code : 0;
}

int sharp_coll_comm_init(struct context *context, void *spec, struct context **group) {
    assert(AT(int, spec, 0) == context->rank && AT(int, spec, 4) == context->size && !AT(void *, spec, 16));
    if (refuses(context, "group")) return context->code;
    int status = meet(context, AT(void *, spec, 8), ordered(context, "quota") && groups >= context->code ? -7 : 0);
    if (status) return status;
    groups += context->rank == context->size - 1;
    context->has_group = 1;
    *group = context;
    double_counts[0]++;
    return 0;
}

int sharp_coll_reg_mr(struct context *context, char *address, size_t len, void **registration) {
    assert(!context->registered.address);
    if (refuses(context, "register")) return context->code;
    context->registered = (struct buffer){address, len};
    *registration = &context->registered;
    double_counts[0]++;
    return 0;
}

int sharp_coll_dereg_mr(struct context *context, void *registration) {
    assert(registration == &context->registered && context->registered.address);
    context->registered.address = NULL;
    double_counts[0]--;
    return 0;
}

int sharp_coll_comm_destroy(struct context *context) {
    groups -= context->rank == context->size - 1;
    context->has_group = 0;
    double_counts[0]--;
    return 0;
}

int sharp_coll_finalize(struct context *context) {
    assert(!context->has_group && !context->registered.address);
    free(context);
    double_counts[0]--;
    return 0;
}

/* The buffer described at `offset`, which must be contiguous, in main memory and registered. */
static struct buffer buffer(struct context *context, void *spec, int offset) {
    struct buffer found = {AT(char *, spec, offset + 16), AT(size_t, spec, offset + 24)}, all = context->registered;
    assert(AT(int, spec, offset) == 0 && AT(int, spec, offset + 4) == 0);
    assert(AT(void *, spec, offset + 32) == &context->registered);
    assert(found.len > 0 && found.address >= all.address && found.address + found.len <= all.address + all.len);
    return found;
}

static void reduce(struct call *to, struct call *from) {
    for (size_t at = 0; at < from->from.len; at += 8) {
        uint64_t *sum = (uint64_t *)(to->to.address + at), *next = (uint64_t *)(from->from.address + at);
        if (from->datatype == U64 && from->detail == SUM) *sum += *next;
        else if (from->datatype != F64 || from->detail != MAX) abort();
        else if (*(double *)next > *(double *)sum) *sum = *next;
    }
}

static void carry_out(struct request **requests, int size) {
    for (int rank = 0; rank < size; rank++) {
        struct call *own = &requests[rank]->call;
        for (int peer = 0; peer < size; peer++) {
            struct call *other = &requests[peer]->call;
            assert(other->kind == own->kind && other->detail == own->detail && other->from.len == own->from.len);
            size_t len = other->from.len;
            if (own->kind == ALLGATHER) memcpy(own->to.address + peer * len, other->from.address, len);
            else if (own->kind == ALLREDUCE && peer > 0) reduce(own, other);
            else if (own->kind == ALLREDUCE || (own->kind == BCAST && peer == own->detail)) memmove(own->to.address, other->from.address, len);
        }
    }
    for (int rank = 0; rank < size; rank++) requests[rank]->done = 1, requests[rank] = NULL;
}

static int post(struct context *context, const char *name, struct call call, struct request **request) {
    assert(context->has_group);
    if (refuses(context, name)) return context->code;
    double_counts[0]++;
    double_counts[1] += !strcmp(name, "datagram");
    double_counts[2] += !strcmp(name, "streaming");
    *request = calloc(1, sizeof **request);
    (*request)->call = call;
    pthread_mutex_lock(&lock);
    struct request **requests = context->job->requests[context->calls++ % DEPTH];
    requests[context->rank] = *request;
    int posted = 0;
    while (posted < context->size && requests[posted]) posted++;
    if (posted == context->size) carry_out(requests, posted);
    pthread_mutex_unlock(&lock);
    return 0;
}

int sharp_coll_do_barrier_nb(struct context *context, struct request **request) {
    return post(context, "barrier", (struct call){BARRIER}, request);
}

int sharp_coll_do_allreduce_nb(struct context *context, void *spec, struct request **request) {
    struct call call = {ALLREDUCE, AT(int, spec, 88), AT(int, spec, 104), buffer(context, spec, 8), buffer(context, spec, 48)};
    int mode = AT(int, spec, 112);
    assert(call.from.len == call.to.len && call.from.len == 8 * AT(size_t, spec, 96));
    assert(mode == 1 || (mode == 2 && !ordered(context, "old")));
    return post(context, mode == 1 ? "datagram" : "streaming", call, request);
}

int sharp_coll_do_bcast_nb(struct context *context, void *spec, struct request **request) {
    struct call call = {BCAST, 0, AT(int, spec, 0), buffer(context, spec, 8), buffer(context, spec, 8)};
    assert(call.to.len == AT(size_t, spec, 48) && call.to.len % 2 == 0);
    return post(context, "bcast", call, request);
}

int sharp_coll_do_allgather_nb(struct context *context, void *spec, struct request **request) {
    struct call call = {ALLGATHER, AT(int, spec, 80), 0, buffer(context, spec, 0), buffer(context, spec, 40)};
    assert(call.datatype == I8 && call.to.len == context->size * call.from.len && !ordered(context, "old"));
    assert(AT(size_t, spec, 88) == call.to.len && AT(size_t, spec, 96) == 0);
    return post(context, "allgather", call, request);
}

int sharp_coll_progress(struct context *context) { return 0; }

int sharp_coll_req_test(struct request *request) {
    pthread_mutex_lock(&lock);
    int done = request->done;
    pthread_mutex_unlock(&lock);
    return done;
}

int sharp_coll_req_free(struct request *request) {
    assert(request->done);
    free(request);
    double_counts[0]--;
    return 0;
}

const char *sharp_coll_strerror(int status) { return "the double's error"; }
