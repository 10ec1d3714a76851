/* A pass over a tensor that reads values per channel and may gather sums per channel. The tensor is
 * cut into blocks in memory order, and each block sees its channels' values and sums as plain
 * arrays beside its elements. So one flat loop serves both layouts and every channel count. */
#ifndef AMPTRAIN_DEVICE_CPU_VECTOR_CHANNELS_H
#define AMPTRAIN_DEVICE_CPU_VECTOR_CHANNELS_H

#include "device/cpu/vector/vector.h"

enum { BLOCK_ELEMENTS = 512, MAX_TABLES = 5, SUM_KINDS = 2 };

typedef struct Block {
    int64_t start; /* a multiple of BLOCK_ELEMENTS */
    int64_t count;
    const float *values[MAX_TABLES];
    float *sums[SUM_KINDS];
} Block;

typedef struct ChannelPass {
    void (*visit)(const Job *job, const Block *block);
    int table_count;
    bool gathers_sums;
} ChannelPass;

/* All of these take the shape and layout from the job's INPUT. */
size_t VARIANT(channels_workspace_bytes)(const Job *job);
/* Where the caller puts one value per channel before the pass. */
float *VARIANT(channels_table)(const Job *job, int table);
/* Returns the sums: one per channel of the first kind, then of the second. */
const double *VARIANT(channels_run)(const Job *job, ChannelPass pass);

/* The operation on one sample: every operand with the batch of INPUT is cut down to it. */
Operation VARIANT(channels_take_sample)(const Operation *operation, int64_t sample);

INLINE void block_add(const Block *block, int kind, int64_t offset, int64_t count, Vector addend) {
    if (count < LANES) {
        addend = vector_keep(condition_from_bits((1U << count) - 1), addend);
    }
    float *sums = block->sums[kind] + offset;
    vector_write(sums, vector_read(sums) + addend);
}

Vector VARIANT(activate_lanes)(Activation activation, Vector argument);
Vector VARIANT(differentiate_lanes)(Activation activation, Vector argument, Vector gradient);

INLINE Vector vector_activate(Activation activation, Vector argument) {
    if (activation.kind == ACTIVATION_RELU) {
        return vector_keep(vector_passes_relu(argument), argument);
    }
    return activation.kind == ACTIVATION_NONE ? argument
                                              : VARIANT(activate_lanes)(activation, argument);
}

INLINE Vector vector_differentiate(Activation activation, Vector argument, Vector gradient) {
    return activation.kind == ACTIVATION_RELU
               ? vector_keep(vector_passes_relu(argument), gradient)
               : VARIANT(differentiate_lanes)(activation, argument, gradient);
}

/* The addresses of a job's activations; those without a flag are NULL where absent. A copy on the
 * stack stays in registers, where the job itself would be read again after every store. */
typedef struct Activations {
    const void *input;
    const void *second_input;
    const void *saved;
    void *output;
    void *second_output;
    uint8_t *mask;
    bool has_saved;
    bool has_output;
    bool has_coefficients;
    bool accumulate;
    Activation activation;
    const Operation *operation;
} Activations;

INLINE Activations gather_activations(const Job *job) {
    return (Activations){job_operand(job, OPERAND_INPUT)->data,
                         job_data(job, OPERAND_SECOND_INPUT),
                         job_operand(job, OPERAND_SAVED)->data,
                         job_operand(job, OPERAND_OUTPUT)->data,
                         job_data(job, OPERAND_SECOND_OUTPUT),
                         job_data(job, OPERAND_MASK),
                         job_data(job, OPERAND_SAVED) != NULL,
                         job_data(job, OPERAND_OUTPUT) != NULL,
                         job_data(job, OPERAND_COEFFICIENTS) != NULL,
                         job->operation->accumulate,
                         job->operation->activation,
                         job->operation};
}

/* Defines the visitor `name` from `visit_vector(type, activations, block, offset, count)`. Whole
 * vectors get a loop of their own, without checks for the end. */
#define DEFINE_VISITOR(name, visit_vector)                                                         \
    INLINE void name##_as(NumberType type, Activations operands, Block block) {                    \
        int64_t offset = 0;                                                                        \
        for (; offset + LANES <= block.count; offset += LANES) {                                   \
            visit_vector(type, &operands, &block, offset, LANES);                                  \
        }                                                                                          \
        if (offset < block.count) {                                                                \
            visit_vector(type, &operands, &block, offset, block.count - offset);                   \
        }                                                                                          \
    }                                                                                              \
    static void name(const Job *job, const Block *block) {                                         \
        FOR_TYPE(name##_as, job_operand(job, OPERAND_INPUT)->type, gather_activations(job),        \
                 *block);                                                                          \
    }

#endif
