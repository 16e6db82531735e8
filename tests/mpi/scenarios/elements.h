/* The element types, memory layouts and operations that random calls are made of. */
#pragma once
#include "harness.h"

typedef enum { INT8, UINT16, INT32, INT64, UINT64, FLOAT32, FLOAT64, ELEMENTS } Element;

/* Floating-point elements take the operations before LAND. The last two are user operations on UINT64,
 * and COMPOSE is not commutative. */
typedef enum {
    SUM,
    PROD,
    MIN,
    MAX,
    LAND,
    LOR,
    LXOR,
    BAND,
    BOR,
    BXOR,
    SUM_PLUS_ONE,
    COMPOSE,
    OPERATIONS
} Operation;

typedef enum { PLAIN, DUPLICATE, SPACED, SHIFTED, PAIR, SWAPPED_PAIR, STRIDED_FOUR, SHAPES } Shape;

/* A datatype that holds `elements` elements, at `slots` of each `extent` element-sized slots. */
typedef struct {
    MPI_Datatype type;
    int element_size, elements, extent, slots[4];
} Layout;

const Layout *layout_of(Element element, Shape shape);

/* How far from the start of its block the element with this index lies, in bytes. */
static inline size_t offset_of(const Layout *layout, size_t index) {
    size_t slot = index / layout->elements * layout->extent + layout->slots[index % layout->elements];
    return slot * layout->element_size;
}

MPI_Op handle_of(Operation operation);

/* Frees every type and operation made so far: MPICH complains at exit about any that are left. */
void free_handles(void);

/* Stores a value on which the operation is exact in any order of evaluation. */
void store_random(Element element, Operation operation, uint64_t random, void *target);

/* The reference: left = left OPERATION right. */
void combine(Element element, Operation operation, void *left, const void *right);
