/* A provider is one way to compute convolutions or linear layers. It offers plans for a task, the
 * search tries and times them, and the winner's Choice is cached. To add one, fill a Provider and
 * list it in tuner.c. */
#ifndef AMPTRAIN_DEVICE_CUDA_TUNING_PROVIDER_H
#define AMPTRAIN_DEVICE_CUDA_TUNING_PROVIDER_H

#include "device/cuda/context.h"
#include "device/cuda/tuning/family.h"
#include "device/cuda/tuning/problem.h"

/* Serves every task with the same problem_describe(), so it holds no operand's address. */
struct Plan {
    Choice choice; /* the provider sets the variant and the values */
    KernelInfo info;
    size_t workspace_bytes;
    bool transforms; /* by Winograd or FFT, which round more */
    void *state;     /* the provider's own */

    /* Set by the search and the tuner. */
    const Provider *provider;
    unsigned tried_streams;
    Plan *next;
};

typedef struct Search Search;

struct Provider {
    const char *name;
    bool own;                   /* competes only with `own_convolutions`, and only by measurement */
    const KernelFamily *family; /* if family.c provides it */
    /* The bare operation is tuned once, apart. So a task with a prologue or an epilogue concerns
     * only a provider that takes at least one of them, and each of its plans does. */
    bool (*applies)(const Provider *provider, const CudaDevice *cuda, const Task *task);
    /* Calls search_offer() with each plan, the most promising first, while search_wants() that
     * variant. A plan that cannot be built goes to search_drop(). */
    void (*offer)(Search *search);
    /* Builds the plan of `plan->choice`, which may come from an older build. */
    Status (*rebuild)(CudaDevice *cuda, const Task *task, Plan *plan);
    /* Reads only the slots that the plan took. The workspace holds garbage. */
    Status (*launch)(const Plan *plan, const Task *task, StreamContext *stream_context,
                     void *workspace);
    /* Never gets NULL. It is also called after a failed rebuild. */
    void (*destroy)(void *state);
};

extern const Provider PROVIDER_CUBLASLT;
extern const Provider PROVIDER_CUBLASLT_1X1;
extern const Provider PROVIDER_CUDNN;
extern const Provider PROVIDER_CUDNN_BIAS;
extern const Provider PROVIDER_CONV3X3;
extern const Provider PROVIDER_LINE;
extern const Provider PROVIDER_CONV1X1;
extern const Provider PROVIDER_CONV3D;
extern const Provider PROVIDER_DEPTHWISE;
extern const Provider PROVIDER_FOLDED_STEM;
extern const Provider PROVIDER_HALO;
extern const Provider PROVIDER_HEAD;
extern const Provider PROVIDER_STEM7X7;
extern const Provider PROVIDER_THIN1X1;

struct Search {
    /* For providers to read. */
    CudaDevice *cuda;
    const Task *task;
    StreamContext *stream_context;
    size_t workspace_limit;
    bool found;     /* some plan works, of any provider */
    bool preferred; /* this provider was asked for by name */

    const Provider *provider;
    const Plan *unfused; /* the bare operation's, if the task has slots */
    const Plan *weight_gradient_plan;
    Plan best;
    bool owns_best;
    double best_cost_us;
    double provider_best_us;
    char provider_best_engine[64];
    double prologue_us; /* as kernels of their own */
    double epilogue_us;
    double weight_gradient_us;
    bool broken; /* the GPU has faulted */
    char last_reason[STATUS_MESSAGE_SIZE];
};

bool search_wants(const Search *search, int variant);
/* Takes over the plan's state. True if the plan works, whether or not it is the fastest. */
bool search_offer(Search *search, Plan *plan);
/* Notes status_message() as the reason why `what` is no candidate. */
void search_drop(Search *search, const char *what);

/* Hands out the start of a workspace in aligned pieces. Without memory it only counts. */
typedef struct Staging {
    char *memory;
    size_t bytes;
} Staging;

/* A tensor like `model`, in the workspace. */
Tensor staging_take(Staging *staging, const Tensor *model);
void *staging_rest(const Staging *staging);
/* The epilogue's bias in the output's type, as the libraries want it: staged if it has another. */
Tensor staging_take_bias(Staging *staging, const Task *task);
/* Converts or adds `source` to `target`; nothing if they are the same memory. */
Status staging_copy(const StreamContext *stream_context, const Tensor *source, const Tensor *target,
                    bool accumulate);

#endif
