/* The step program: one flat list of instructions, each with its tensors, stream, phase and layer.
 * Tensors name buffers and not addresses, so a program can be planned and printed with no device.
 */
#ifndef AMPTRAIN_TRAINER_PLAN_PROGRAM_H
#define AMPTRAIN_TRAINER_PLAN_PROGRAM_H

#include "device/device.h"
#include "profile/records.h"

/* Buffers that outlast a step. Every higher number is a temporary, placed in the arena. */
typedef enum FixedBuffer {
    BUFFER_MASTER,  /* the weights that the optimizer updates */
    BUFFER_WEIGHTS, /* their 16-bit copy */
    BUFFER_FIRST_MOMENT,
    BUFFER_SECOND_MOMENT,
    BUFFER_SEGMENTS, /* Program.segments */
    BUFFER_GRADIENTS,
    BUFFER_ACCUMULATOR,
    BUFFER_WIRE,
    BUFFER_RUNNING,
    BUFFER_PENDING, /* running statistics that a skipped step takes back */
    BUFFER_SUMS,
    BUFFER_SHARED_COUNT, /* training and evaluation share those above, and have their own below */
    BUFFER_SAMPLES = BUFFER_SHARED_COUNT,
    BUFFER_LABELS,
    BUFFER_SCALE,
    BUFFER_SHIFT,
    BUFFER_STATE,
    BUFFER_CLASS_COUNTS, /* of an evaluation with labels per position; the host clears them */
    BUFFER_STAMPS,
    BUFFER_RESULTS,
    BUFFER_FIXED_COUNT
} FixedBuffer;

typedef struct Buffer {
    size_t bytes;
    size_t arena_offset; /* of a temporary */
} Buffer;

typedef struct Reference {
    int buffer;
    size_t offset;
} Reference;

typedef enum InstructionKind {
    INSTRUCTION_OPERATION,
    INSTRUCTION_REDUCE_STATISTICS, /* all-reduces OUTPUT over a batch norm group, and blocks on it
                                    */
    INSTRUCTION_REDUCE_COUNT,      /* the same over all ranks */
    INSTRUCTION_REDUCE_BUCKET,     /* starts the all-reduce of OUTPUT over all ranks */
    INSTRUCTION_COMPLETE_BUCKETS,  /* where the host drives collectives, waits for those started */
    INSTRUCTION_RECORD,
    INSTRUCTION_AWAIT,
    INSTRUCTION_READ_BACK /* the host waits for the overflow flag in STATE */
} InstructionKind;

/* A prologue is offered to the instruction after it, an epilogue to the one before; see Task. A
 * weight gradient is offered to its layer's input gradient, and keeps its own place and stream. */
typedef enum Slot { SLOT_OWN, SLOT_PROLOGUE, SLOT_EPILOGUE, SLOT_WEIGHT_GRADIENT } Slot;

typedef struct Instruction {
    InstructionKind kind;
    Operation operation; /* other kinds use only its operands */
    Reference references[OPERAND_COUNT];
    Stream stream;
    Slot slot;
    Phase phase;
    Direction direction;
    int layer;        /* or -1 */
    int bucket;       /* of INSTRUCTION_REDUCE_BUCKET */
    int end_stamp;    /* of the same: the instruction that stamps its end, or 0 */
    bool is_deferred; /* such a stamp: it is issued once its all-reduce is, or has ended */
    int event;        /* of INSTRUCTION_RECORD and INSTRUCTION_AWAIT */

    /* Set when the program is prepared for a device. */
    Kernel *kernel;
    KernelInfo info;
    bool is_folded; /* runs inside its neighbour's kernel */
} Instruction;

typedef struct InstructionList {
    Instruction *items;
    int count;
    int capacity;
} InstructionList;

/* Consecutive parameters whose gradients are summed together. Bucket 0 has the last ones. */
typedef struct Bucket {
    int first_parameter;
    int last_parameter;
    int64_t first_element;
    int64_t elements;
} Bucket;

typedef struct Program {
    InstructionList instructions;
    Buffer *buffers;
    int buffer_count;
    int buffer_capacity;
    size_t arena_bytes;
    int event_count;

    int64_t *parameter_offsets; /* in the flat buffers, in elements */
    int64_t flat_elements;
    Segment *segments; /* one for each parameter, where the optimizer tells them apart; or NULL */
    NumberType master_type;
    Bucket *buckets;
    int bucket_count;
    int *fused_into; /* per layer: the layer whose operations do its work; itself as a rule */

    /* Folded instructions get spans too, so that ranks which fuse differently have the same. */
    bool stamps_folded;
    /* INSTRUCTION_REDUCE_STATISTICS takes its own two stamps, as its SECOND_OUTPUT. */
    bool statistics_take_stamps;
    Span *spans;
    int span_count;
    int span_capacity;
    int stamp_count;
} Program;

void program_free(Program *program); /* accepts {0} */
Status program_append(InstructionList *list, const Instruction *instruction);
Access instruction_access(const Instruction *instruction, OperandRole role);
/* Whether both touch the same bytes of a buffer and at least one writes them. */
bool instructions_conflict(const Instruction *first, const Instruction *second);
/* The first and last instruction of the chain that `index` belongs to. */
int program_find_chain_start(const InstructionList *list, int index);
int program_find_chain_end(const InstructionList *list, int index);
/* The weight gradient that may run inside the chain of the convolution at `index`; or -1. */
int program_find_weight_gradient(const InstructionList *list, int index);
/* The fixed buffers but the data set's, and the arena. */
size_t program_count_bytes(const Program *program);

/* For an instruction, the latest one of each stream that is sure to be over before it starts, given
 * only stream order and events; or -1. */
typedef struct Ordering {
    int after[STREAM_COUNT];
} Ordering;

/* One for each instruction. Free the result. */
Status program_find_orderings(const Program *program, Ordering **orderings);

#endif
