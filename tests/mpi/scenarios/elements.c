/* Element types, their layouts, and the plain arithmetic that results are compared with. */
#include "elements.h"

static Layout make_layout(Element element, Shape shape) {
    static const Layout shapes[] = {
        [PLAIN] = {.elements = 1, .extent = 1},
        [DUPLICATE] = {.elements = 1, .extent = 1},
        [SPACED] = {.elements = 1, .extent = 3},
        [SHIFTED] = {.elements = 1, .extent = 1, .slots = {1}},
        [PAIR] = {.elements = 2, .extent = 2, .slots = {0, 1}},
        [SWAPPED_PAIR] = {.elements = 2, .extent = 2, .slots = {1, 0}},
        [STRIDED_FOUR] = {.elements = 4, .extent = 7, .slots = {0, 2, 4, 6}},
    };
    MPI_Datatype basics[] = {MPI_INT8_T,   MPI_UINT16_T, MPI_INT,   MPI_INT64_T,
                             MPI_UINT64_T, MPI_FLOAT,    MPI_DOUBLE};
    MPI_Datatype basic = basics[element];
    Layout layout = shapes[shape];
    MPI_Type_size(basic, &layout.element_size);
    switch (shape) {
    case DUPLICATE: MPI_Type_dup(basic, &layout.type); break;
    case SPACED: MPI_Type_create_resized(basic, 0, layout.extent * layout.element_size, &layout.type); break;
    case PAIR: MPI_Type_contiguous(2, basic, &layout.type); break;
    case STRIDED_FOUR: MPI_Type_vector(4, 1, 2, basic, &layout.type); break;
    case SHIFTED:
    case SWAPPED_PAIR:
        MPI_Type_create_indexed_block(layout.elements, 1, layout.slots, basic, &layout.type);
        break;
    default: layout.type = basic; return layout;
    }
    MPI_Type_commit(&layout.type);
    return layout;
}

static Layout layouts[ELEMENTS][SHAPES];
static MPI_Op user_operations[2];

const Layout *layout_of(Element element, Shape shape) {
    Layout *layout = &layouts[element][shape];
    if (!layout->elements) *layout = make_layout(element, shape);
    return layout;
}

/* Composes two maps x -> high * x + low, each packed into one word: associative, but not commutative. */
static uint64_t compose(uint64_t first, uint64_t second) {
    uint32_t factor = second >> 32, high = factor * (uint32_t)(first >> 32);
    uint32_t low = factor * (uint32_t)first + (uint32_t)second;
    return (uint64_t)high << 32 | low;
}

/* MPI hands a user function the very handle that the program passed, and buffers in that layout. */
static void apply(Operation operation, const char *in, char *inout, int count, MPI_Datatype type) {
    const Layout *layout = layouts[UINT64];
    while (!layout->elements || layout->type != type)
        EXPECT(++layout < layouts[UINT64] + SHAPES,
               "a user operation was given a datatype that no call passed");
    for (int i = 0; i < count * layout->elements; i++) {
        uint64_t result;
        memcpy(&result, in + offset_of(layout, i), sizeof result);
        combine(UINT64, operation, &result, inout + offset_of(layout, i));
        memcpy(inout + offset_of(layout, i), &result, sizeof result);
    }
}

static void apply_sum_plus_one(void *in, void *inout, int *count, MPI_Datatype *type) {
    apply(SUM_PLUS_ONE, in, inout, *count, *type);
}

static void apply_compose(void *in, void *inout, int *count, MPI_Datatype *type) {
    apply(COMPOSE, in, inout, *count, *type);
}

MPI_Op handle_of(Operation operation) {
    if (!user_operations[0]) {
        MPI_Op_create(apply_sum_plus_one, true, &user_operations[0]);
        MPI_Op_create(apply_compose, false, &user_operations[1]);
    }
    MPI_Op handles[] = {MPI_SUM,  MPI_PROD, MPI_MIN, MPI_MAX,  MPI_LAND,           MPI_LOR,
                        MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR, user_operations[0], user_operations[1]};
    return handles[operation];
}

void free_handles(void) {
    for (int element = 0; element < ELEMENTS; element++)
        for (int shape = PLAIN + 1; shape < SHAPES; shape++)
            if (layouts[element][shape].elements) MPI_Type_free(&layouts[element][shape].type);
    for (int i = 0; i < LENGTH(user_operations); i++)
        if (user_operations[i]) MPI_Op_free(&user_operations[i]);
}

#define EACH_INTEGER(X) \
    X(INT8, int8_t) X(UINT16, uint16_t) X(INT32, int32_t) X(INT64, int64_t) X(UINT64, uint64_t)
#define EACH_REAL(X) X(FLOAT32, float) X(FLOAT64, double)

void store_random(Element element, Operation operation, uint64_t random, void *target) {
    int64_t value = (int64_t)random;
    switch (operation) {
    case SUM: value = random % 7; break;
    case PROD: value = random % 8 ? 1 : random % 16 ? -1 : 2; break;
    case MIN:
    case MAX: value = value / 256; break;
    case LAND: value = random % 8; break;
    case LOR: value = random % 8 ? 0 : 5; break;
    case LXOR: value = random % 2; break;
    case COMPOSE: value |= INT64_C(1) << 32; break;
    default: break;
    }
#define STORE(name, type) \
    case name: memcpy(target, &(type){(type)value}, sizeof(type)); break;
    switch (element) {
        EACH_INTEGER(STORE)
        EACH_REAL(STORE)
    default: abort();
    }
}

static uint64_t combine_bits(Operation operation, uint64_t a, uint64_t b) {
    switch (operation) {
    case SUM: return a + b;
    case PROD: return a * b;
    case LAND: return a && b;
    case LOR: return a || b;
    case LXOR: return !a != !b;
    case BAND: return a & b;
    case BOR: return a | b;
    case BXOR: return a ^ b;
    case SUM_PLUS_ONE: return a + b + 1;
    case COMPOSE: return compose(a, b);
    default: abort();
    }
}

void combine(Element element, Operation operation, void *left, const void *right) {
#define COMBINE(name, type, arithmetic) \
    case name: { \
        type a, b; \
        memcpy(&a, left, sizeof a); \
        memcpy(&b, right, sizeof b); \
        a = operation == MIN ? (a < b ? a : b) : operation == MAX ? (a > b ? a : b) : (type)(arithmetic); \
        memcpy(left, &a, sizeof a); \
        break; \
    }
#define COMBINE_INTEGER(name, type) COMBINE(name, type, combine_bits(operation, a, b))
#define COMBINE_REAL(name, type) COMBINE(name, type, operation == SUM ? a + b : a * b)
    switch (element) {
        EACH_INTEGER(COMBINE_INTEGER)
        EACH_REAL(COMBINE_REAL)
    default: abort();
    }
}
