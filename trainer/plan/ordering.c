/* What is sure to happen before what, given only stream order and events. */
#include "core/memory.h"
#include "trainer/plan/planner.h"

Status ordering_compute(const Program *program, Ordering **orderings) {
    Ordering *events = NULL;
    TRY(ALLOCATE(events, program->event_count));
    Status status = ALLOCATE(*orderings, program->instructions.count);
    Ordering streams[STREAM_COUNT];
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        for (int other = 0; other < STREAM_COUNT; other++) {
            streams[stream].after[other] = -1;
        }
    }
    for (int index = 0; status == STATUS_OK && index < program->instructions.count; index++) {
        const Instruction *instruction = &program->instructions.items[index];
        Ordering *known = &streams[instruction->stream];
        if (instruction->kind == INSTRUCTION_AWAIT) {
            for (int other = 0; other < STREAM_COUNT; other++) {
                known->after[other] =
                    MAXIMUM(known->after[other], events[instruction->event].after[other]);
            }
        }
        (*orderings)[index] = *known;
        known->after[instruction->stream] = index;
        if (instruction->kind == INSTRUCTION_RECORD) {
            events[instruction->event] = *known;
        }
    }
    free(events);
    return status;
}
