/* Spreads a microbatch over the streams. Weight gradients go to the side streams,
 * since nothing in it waits for them, and a bucket starts as soon as it is complete. */
#include <math.h>

#include "core/memory.h"
#include "trainer/plan/planner.h"

/* Compute may run only so far ahead of the side stream, or the buckets would start late. */
static const double SIDE_STREAM_BYTES = 256.0 * 1024 * 1024;
/* Work there keeps its inputs alive, which may raise the peak of the temporaries by this share. */
static const double SIDE_STREAM_PEAK_SHARE = 0.05;

/* Work within both bounds takes the time of its launches, so a second stream halves it. */
static const double SHORT_BYTES = 16.0 * 1024 * 1024;
static const double SHORT_FLOPS = 2e9;

typedef struct SideWork {
    Stream stream;
    int event;
    double bytes;
    double held_bytes; /* those of them that are temporaries */
} SideWork;

typedef struct Scheduler {
    Planner *planner;
    bool reduces;
    int *missing_gradients; /* per bucket */
    int next_bucket;
    SideWork *side_work;
    int side_issued;
    int side_awaited;
    int short_products;
    /* The sums over what is issued and not awaited. */
    double pending_bytes;
    double pending_held_bytes;
    double *live_bytes; /* at each instruction, were there one stream */
} Scheduler;

/* Buckets run from the last element to the first. */
static int compare_with_bucket(const void *element_pointer, const void *bucket_pointer) {
    const Bucket *bucket = bucket_pointer;
    int64_t offset = *(const int64_t *)element_pointer - bucket->first_element;
    return (offset < 0) - (offset >= bucket->elements);
}

static void count_gradients(Scheduler *scheduler, const Instruction *instruction) {
    const Planner *planner = scheduler->planner;
    const Program *program = planner->program;
    for (int role = 0; role < OPERAND_COUNT; role++) {
        Reference reference = instruction->references[role];
        if (reference.buffer == BUFFER_GRADIENTS &&
            instruction_access(instruction, (OperandRole)role) == ACCESS_WRITE) {
            int64_t element = (int64_t)(reference.offset / number_size(planner->gradient_type));
            const Bucket *bucket =
                bsearch(&element, program->buckets, (size_t)program->bucket_count, sizeof *bucket,
                        compare_with_bucket);
            scheduler->missing_gradients[bucket - program->buckets]--;
        }
    }
}

static void copy_instructions(Scheduler *scheduler, const InstructionList *list, int first,
                              int last, Stream stream) {
    for (int index = first; index <= last; index++) {
        Instruction instruction = list->items[index];
        instruction.stream = stream;
        planner_check(scheduler->planner, program_append(scheduler->planner->target, &instruction));
        count_gradients(scheduler, &instruction);
    }
}

/* For the work from `first` to before `end`: the last on each side stream. */
static void emit_side_awaits(const Scheduler *scheduler, Stream waiter, int first, int end) {
    for (Stream stream = STREAM_SECOND_SIDE; stream >= STREAM_SIDE; stream--) {
        int last = end - 1;
        while (last >= first && scheduler->side_work[last].stream != stream) {
            last--;
        }
        if (last >= first) {
            emit_await(scheduler->planner, waiter, scheduler->side_work[last].event);
        }
    }
}

/* The oldest first, until the rest holds no more than that. */
static void await_side_work(Scheduler *scheduler, double spare_bytes) {
    int first = scheduler->side_awaited;
    for (int count = scheduler->side_issued - scheduler->side_awaited;
         count > 0 && (scheduler->pending_held_bytes > spare_bytes ||
                       (count > 1 && scheduler->pending_bytes > SIDE_STREAM_BYTES));
         count--) {
        const SideWork *work = &scheduler->side_work[scheduler->side_awaited++];
        scheduler->pending_bytes -= work->bytes;
        scheduler->pending_held_bytes -= work->held_bytes;
    }
    emit_side_awaits(scheduler, STREAM_COMPUTE, first, scheduler->side_awaited);
}

/* Short products take turns. The shares of a parameter that several layers use are added in order,
 * on one stream. */
static Stream choose_side_stream(Scheduler *scheduler, const Instruction *instruction) {
    const LayerGraph *graph = scheduler->planner->graph;
    const Layer *layer = &graph->layers[instruction->layer];
    bool is_shared = (layer->weight >= 0 && graph->parameters[layer->weight].is_shared) ||
                     (layer->bias >= 0 && graph->parameters[layer->bias].is_shared);
    double flops = operation_flops(&instruction->operation);
    bool is_short = flops > 0 && flops <= SHORT_FLOPS &&
                    operation_bytes(&instruction->operation) <= SHORT_BYTES;
    return is_short && !is_shared && scheduler->short_products++ % 2 == 1 ? STREAM_SECOND_SIDE
                                                                          : STREAM_SIDE;
}

/* Returns the last instruction moved: a weight gradient takes its cast along. */
static int move_to_side(Scheduler *scheduler, const InstructionList *list, int first) {
    Planner *planner = scheduler->planner;
    int last = first;
    SideWork work = {.stream = choose_side_stream(scheduler, &list->items[first]),
                     .bytes = operation_bytes(&list->items[first].operation)};
    for (int role = 0; role < OPERAND_COUNT; role++) {
        int buffer = list->items[first].references[role].buffer;
        work.held_bytes +=
            buffer >= BUFFER_FIXED_COUNT ? (double)planner->program->buffers[buffer].bytes : 0;
    }
    while (last + 1 < list->count && list->items[last + 1].direction == DIRECTION_WEIGHT_GRADIENT &&
           list->items[last + 1].layer == list->items[first].layer) {
        last++;
    }
    emit_await(planner, work.stream, emit_record(planner, STREAM_COMPUTE));
    copy_instructions(scheduler, list, first, last, work.stream);
    work.event = emit_record(planner, work.stream);
    scheduler->side_work[scheduler->side_issued++] = work;
    scheduler->pending_bytes += work.bytes;
    scheduler->pending_held_bytes += work.held_bytes;
    return last;
}

/* In order, so that every rank issues its collectives alike. */
static void start_complete_buckets(Scheduler *scheduler) {
    Planner *planner = scheduler->planner;
    while (scheduler->reduces && scheduler->next_bucket < planner->program->bucket_count &&
           scheduler->missing_gradients[scheduler->next_bucket] == 0) {
        emit_await(planner, STREAM_COMM, emit_record(planner, STREAM_COMPUTE));
        emit_side_awaits(scheduler, STREAM_COMM, scheduler->side_awaited, scheduler->side_issued);
        bucket_emit(planner, scheduler->next_bucket++);
    }
}

static int find_last_statistics(const InstructionList *list) {
    int last = list->count - 1;
    while (last >= 0 && list->items[last].kind != INSTRUCTION_REDUCE_STATISTICS) {
        last--;
    }
    return last;
}

/* NCCL may make a collective wait for the one issued before it. So while batch norm has collectives
 * to come, a bucket starts just after one, when the next is furthest away. */
static void schedule_instructions(Scheduler *scheduler, const InstructionList *list) {
    const PlanSettings *settings = scheduler->planner->settings;
    int last_statistics = find_last_statistics(list);
    double peak_bytes = 0;
    for (int index = 0; index < list->count; index++) {
        peak_bytes = MAXIMUM(peak_bytes, scheduler->live_bytes[index]);
    }
    for (int index = 0; index < list->count; index++) {
        if (settings->side_stream && list->items[index].direction == DIRECTION_WEIGHT_GRADIENT) {
            index = move_to_side(scheduler, list, index);
        } else {
            int last = program_find_chain_end(list, index);
            await_side_work(scheduler, (1 + SIDE_STREAM_PEAK_SHARE) * peak_bytes -
                                           scheduler->live_bytes[index]);
            copy_instructions(scheduler, list, index, last, STREAM_COMPUTE);
            index = last;
        }
        if (settings->overlap &&
            (index > last_statistics || list->items[index].kind == INSTRUCTION_REDUCE_STATISTICS)) {
            start_complete_buckets(scheduler);
        }
    }
    await_side_work(scheduler, -INFINITY);
}

static void finish_microbatch(Scheduler *scheduler, int microbatch) {
    Planner *planner = scheduler->planner;
    if (scheduler->reduces) {
        start_complete_buckets(scheduler);
        planner->phase = PHASE_ALLREDUCE;
        emit_instruction(planner, (Instruction){.kind = INSTRUCTION_COMPLETE_BUCKETS}, NULL);
        emit_await(planner, STREAM_COMPUTE, emit_record(planner, STREAM_COMM));
    } else if (planner->settings->training) {
        bucket_accumulate(planner, 0, planner->program->flat_elements, microbatch == 0);
    }
}

void schedule_microbatch(Planner *planner, const InstructionList *list, int microbatch) {
    const PlanSettings *settings = planner->settings;
    const Program *program = planner->program;
    Scheduler scheduler = {.planner = planner,
                           .reduces = settings->training && settings->reduce_gradients &&
                                      microbatch + 1 == settings->accumulate};
    planner_check(planner, ALLOCATE(scheduler.missing_gradients, program->bucket_count));
    planner_check(planner, ALLOCATE(scheduler.side_work, list->count));
    planner_check(planner, arena_count_live_bytes(program, list, &scheduler.live_bytes));
    if (planner->status == STATUS_OK && scheduler.missing_gradients != NULL &&
        scheduler.side_work != NULL && scheduler.live_bytes != NULL) {
        for (int index = 0; index < program->bucket_count; index++) {
            const Bucket *bucket = &program->buckets[index];
            scheduler.missing_gradients[index] =
                bucket->last_parameter - bucket->first_parameter + 1;
        }
        planner_label(planner, PHASE_BACKWARD, -1, DIRECTION_INPUT_GRADIENT);
        schedule_instructions(&scheduler, list);
        finish_microbatch(&scheduler, microbatch);
    }
    free(scheduler.missing_gradients);
    free(scheduler.side_work);
    free(scheduler.live_bytes);
}
