#include "tests/plan/planned.h"

enum { RANKS = 4 };

Planned *planned_try(Config config, Split split) {
    Planned *planned = test_calloc(1, sizeof *planned);
    planned->config = config;
    assert_ok(job_open(&planned->config, 0, RANKS, false, &planned->job));
    planned->settings = job_plan_settings(&planned->job, split, false);
    planned->status = job_plan(&planned->job, &planned->settings, &planned->program);
    return planned;
}

Planned *planned_resnet20(const char *const *overrides) {
    static const char yaml[] = "model: {name: resnet20}\n";
    int count = 0;
    while (overrides[count] != NULL) {
        count++;
    }
    Config config;
    assert_ok(config_parse("job.yml", yaml, sizeof yaml - 1, overrides, count, &config));
    Planned *planned = planned_try(config, SPLIT_TRAIN);
    assert_ok(planned->status);
    return planned;
}

void planned_free(Planned *planned) {
    program_free(&planned->program);
    job_close(&planned->job);
    config_free(&planned->config);
    test_free(planned);
}

int planned_find(const Planned *planned, int start, InstructionKind kind) {
    const InstructionList *list = &planned->program.instructions;
    for (int index = start; index < list->count; index++) {
        if (list->items[index].kind == kind) {
            return index;
        }
    }
    return -1;
}

int planned_find_operation(const Planned *planned, int start, OperationKind kind) {
    int index = planned_find(planned, start, INSTRUCTION_OPERATION);
    while (index >= 0 && planned->program.instructions.items[index].operation.kind != kind) {
        index = planned_find(planned, index + 1, INSTRUCTION_OPERATION);
    }
    return index;
}
