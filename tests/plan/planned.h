/* A config planned for rank 0 of four, with no device and no data. */
#ifndef AMPTRAIN_TESTS_PLAN_PLANNED_H
#define AMPTRAIN_TESTS_PLAN_PLANNED_H

#include "core/memory.h"
#include "tests/support/support.h"
#include "trainer/job/job.h"

typedef struct Planned {
    Config config;
    Job job;
    PlanSettings settings;
    Program program;
    Status status; /* of planning */
} Planned;

/* Takes the config over. */
Planned *planned_try(Config config, Split split);
/* resnet20 in FP16, which must plan. The overrides end with NULL. */
Planned *planned_resnet20(const char *const *overrides);
#define RESNET20(...) planned_resnet20((const char *const[]){__VA_ARGS__, NULL})
void planned_free(Planned *planned);

/* The first such instruction from `start` on, or -1. */
int planned_find(const Planned *planned, int start, InstructionKind kind);
int planned_find_operation(const Planned *planned, int start, OperationKind kind);

enum { CONVOLUTIONS = 19, BATCH_NORMS = 19 }; /* of resnet20 */

#define DEFAULTS "train.seed=0"
#define PER_VOXEL "model.name=unet3d", "data.name=synthetic", "data.shape=[1,16,16,16]"
/* Counts the instructions `it` of a program that meet a condition, and frees the program. */
#define ASSERT_COUNT(expression, condition, expected)                                              \
    do {                                                                                           \
        Planned *counted = expression;                                                             \
        const InstructionList *list = &counted->program.instructions;                              \
        int count = 0;                                                                             \
        for (const Instruction *it = list->items; it < list->items + list->count; it++) {          \
            count += (condition);                                                                  \
        }                                                                                          \
        planned_free(counted);                                                                     \
        assert_int_equal(count, expected);                                                         \
    } while (0)

static inline bool is_operation(const Instruction *instruction, OperationKind kind) {
    return instruction->kind == INSTRUCTION_OPERATION && instruction->operation.kind == kind;
}

#endif
