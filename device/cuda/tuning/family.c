/* The provider of each family of our own kernels. A plan follows from its variant and the problem.
 */
#include <string.h>

#include "core/memory.h"
#include "device/cuda/tuning/provider.h"

/* A task with slots needs a plan that takes at least one. */
static bool plan_variant(const Provider *provider, const CudaDevice *cuda, const Task *task,
                         int variant, FamilyPlan *plan) {
    memset(plan, 0, sizeof *plan);
    const KernelFamily *family = provider->family;
    bool has_slots = task->prologue != NULL || task->epilogue != NULL;
    return operation_is_convolution(task->operation->kind) && variant >= 0 &&
           variant < family->variant_count &&
           family->plan(&cuda->streams[task->stream].launch, task, variant, plan) &&
           has_slots == (plan->info.took_prologue || plan->info.took_epilogue) &&
           (cuda->settings.tensor_cores || !plan->info.tensor_cores);
}

static bool applies(const Provider *provider, const CudaDevice *cuda, const Task *task) {
    FamilyPlan plan;
    for (int variant = 0; variant < provider->family->variant_count; variant++) {
        if (plan_variant(provider, cuda, task, variant, &plan)) {
            return true;
        }
    }
    return false;
}

static Status rebuild(CudaDevice *cuda, const Task *task, Plan *plan) {
    FamilyPlan *own = NULL;
    TRY(ALLOCATE(own, 1));
    plan->state = own;
    const char *name = plan->provider->name;
    if (!plan_variant(plan->provider, cuda, task, plan->choice.variant, own)) {
        return FAILURE("%s variant %d does not suit", name, plan->choice.variant);
    }
    plan->info = own->info;
    plan->workspace_bytes = own->workspace_bytes;
    TEXT_SET(plan->info.engine, "amptrain %s %d, %s", name, plan->choice.variant, own->info.engine);
    return STATUS_OK;
}

static bool is_among(const FamilyPlan *plan, const FamilyPlan *others, int count) {
    for (const FamilyPlan *other = others; other < others + count; other++) {
        if (other->info.took_prologue == plan->info.took_prologue &&
            other->info.took_epilogue == plan->info.took_epilogue &&
            memcmp(other->tiling, plan->tiling, sizeof plan->tiling) == 0) {
            return true;
        }
    }
    return false;
}

static void offer(Search *search) {
    FamilyPlan seen[FAMILY_MAX_VARIANTS];
    int count = 0;
    for (int variant = 0; variant < FAMILY_MAX_VARIANTS; variant++) {
        if (!search_wants(search, variant) ||
            !plan_variant(search->provider, search->cuda, search->task, variant, &seen[count]) ||
            is_among(&seen[count], seen, count)) {
            continue;
        }
        count++;
        Plan plan = {.choice.variant = variant, .provider = search->provider};
        if (rebuild(search->cuda, search->task, &plan) == STATUS_OK) {
            (void)search_offer(search, &plan);
        } else {
            search_drop(search, search->provider->name);
            free(plan.state);
        }
    }
}

static Status launch(const Plan *plan, const Task *task, StreamContext *stream_context,
                     void *workspace) {
    LaunchContext context = stream_context->launch;
    context.workspace = workspace;
    return cuda_check(plan->provider->family->launch(&context, task, plan->state), "the launch");
}

#define FAMILY_PROVIDER(word, kernels)                                                             \
    {                                                                                              \
        .name = (word), .own = true, .family = &(kernels), .applies = applies, .offer = offer,     \
        .rebuild = rebuild, .launch = launch, .destroy = free                                      \
    }

const Provider PROVIDER_CONV1X1 = FAMILY_PROVIDER("conv1x1", FAMILY_CONV1X1);
const Provider PROVIDER_CONV3X3 = FAMILY_PROVIDER("conv3x3", FAMILY_CONV3X3);
const Provider PROVIDER_LINE = FAMILY_PROVIDER("line", FAMILY_LINE);
const Provider PROVIDER_CONV3D = FAMILY_PROVIDER("conv3d", FAMILY_CONV3D);
const Provider PROVIDER_DEPTHWISE = FAMILY_PROVIDER("depthwise", FAMILY_DEPTHWISE);
const Provider PROVIDER_HALO = FAMILY_PROVIDER("halo", FAMILY_HALO);
const Provider PROVIDER_HEAD = FAMILY_PROVIDER("head", FAMILY_HEAD);
const Provider PROVIDER_STEM7X7 = FAMILY_PROVIDER("stem7x7", FAMILY_STEM7X7);
const Provider PROVIDER_THIN1X1 = FAMILY_PROVIDER("thin1x1", FAMILY_THIN1X1);
