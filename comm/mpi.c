/* Sums by MPI's nonblocking all-reduce. MPI has no 16-bit floats, so those travel as integers and
 * are added by an operation of ours: in FP32, rounded after each addition, as NCCL's ring does. */
#include <string.h>

#include "comm/back_ends.h"
#include "comm/mpi_calls.h"
#include "core/memory.h"

enum { BLOCK_ELEMENTS = 2048, STAGING_ALIGNMENT = 64, POLLS_PER_ADVANCE = 4 };

typedef struct Transfer {
    bool is_active;
    MPI_Request request;
    Channel channel;
    Tensor tensor;
    Stream stream;
    void *host; /* the tensor itself, or its staged copy */
} Transfer;

typedef struct ChannelState {
    Group group;
    char *staging;
    size_t staging_used;
    int in_flight;
} ChannelState;

typedef struct MpiComm {
    Comm comm;
    Device *device;
    Patience patience;
    ChannelState channels[CHANNEL_COUNT];
    Transfer *transfers;
    int transfer_count;
    MPI_Op add_fp16;
    MPI_Op add_bf16;
} MpiComm;

static void add_16_bit(NumberType type, const uint16_t *source, uint16_t *target, size_t count) {
    float left[BLOCK_ELEMENTS];
    float right[BLOCK_ELEMENTS];
    for (size_t done = 0; done < count; done += BLOCK_ELEMENTS) {
        size_t block = MINIMUM(count - done, (size_t)BLOCK_ELEMENTS);
        number_widen(type, source + done, left, block);
        number_widen(type, target + done, right, block);
        for (size_t i = 0; i < block; i++) {
            right[i] += left[i];
        }
        number_narrow(type, right, target + done, block);
    }
}

static void add_fp16(void *source, void *target, int *count, MPI_Datatype *type) {
    (void)type;
    add_16_bit(NUMBER_FP16, source, target, (size_t)*count);
}

static void add_bf16(void *source, void *target, int *count, MPI_Datatype *type) {
    (void)type;
    add_16_bit(NUMBER_BF16, source, target, (size_t)*count);
}

static Status stage_out(MpiComm *mpi, Transfer *transfer) {
    ChannelState *channel = &mpi->channels[transfer->channel];
    const DeviceFunctions *functions = mpi->device->functions;
    size_t bytes = tensor_bytes(&transfer->tensor);
    channel->staging_used = channel->in_flight > 0 ? channel->staging_used : 0;
    transfer->host = channel->staging + channel->staging_used;
    channel->staging_used += ROUND_UP(bytes, (size_t)STAGING_ALIGNMENT);
    TRY(functions->copy(mpi->device, transfer->stream, transfer->host, transfer->tensor.data,
                        bytes));
    return functions->synchronize(mpi->device, transfer->stream);
}

static Status start_sum(Comm *comm, Channel channel, const Tensor *tensor, Stream stream,
                        int *ticket) {
    MpiComm *mpi = (MpiComm *)comm;
    for (*ticket = 0; mpi->transfers[*ticket].is_active; (*ticket)++) {
        if (*ticket + 1 == mpi->transfer_count) {
            return FAILURE("more than the planned %d sums are in flight", mpi->transfer_count);
        }
    }
    Transfer *transfer = &mpi->transfers[*ticket];
    *transfer = (Transfer){true, MPI_REQUEST_NULL, channel, *tensor, stream, tensor->data};
    if (mpi->device->info.asynchronous) {
        TRY(stage_out(mpi, transfer));
    }
    mpi->channels[channel].in_flight++;
    MPI_Datatype type = tensor->type == NUMBER_FP64   ? MPI_DOUBLE
                        : tensor->type == NUMBER_FP32 ? MPI_FLOAT
                                                      : MPI_UINT16_T;
    MPI_Op operation = tensor->type == NUMBER_FP16   ? mpi->add_fp16
                       : tensor->type == NUMBER_BF16 ? mpi->add_bf16
                                                     : MPI_SUM;
    return MPI_CHECKED(
        MPI_Iallreduce(MPI_IN_PLACE, transfer->host, (int)shape_elements(&tensor->shape), type,
                       operation, mpi->channels[channel].group.communicator, &transfer->request));
}

static Status advance(Comm *comm, int *ticket, bool wait) {
    MpiComm *mpi = (MpiComm *)comm;
    Transfer *transfer = &mpi->transfers[*ticket];
    int done = wait;
    if (wait) {
        TRY(mpi_wait(&transfer->request, mpi->patience));
    }
    /* One call takes one step of the protocol, and the next chance may be a layer away. */
    for (int poll = 0; !done && poll < POLLS_PER_ADVANCE; poll++) {
        TRY(MPI_CHECKED(MPI_Test(&transfer->request, &done, MPI_STATUS_IGNORE)));
    }
    if (!done) {
        return STATUS_OK;
    }
    transfer->is_active = false;
    mpi->channels[transfer->channel].in_flight--;
    *ticket = TICKET_DONE;
    if (transfer->host == transfer->tensor.data) {
        return STATUS_OK;
    }
    return mpi->device->functions->copy(mpi->device, transfer->stream, transfer->tensor.data,
                                        transfer->host, tensor_bytes(&transfer->tensor));
}

static Status check(Comm *comm) {
    (void)comm; /* MPI reports its errors from the calls themselves */
    return STATUS_OK;
}

static void close_comm(Comm *comm) {
    MpiComm *mpi = (MpiComm *)comm;
    for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
        group_close(&mpi->channels[channel].group);
        if (mpi->channels[channel].staging != NULL) {
            mpi->device->functions->release(mpi->device, mpi->channels[channel].staging);
        }
    }
    if (mpi->add_fp16 != MPI_OP_NULL) {
        (void)MPI_Op_free(&mpi->add_fp16);
    }
    if (mpi->add_bf16 != MPI_OP_NULL) {
        (void)MPI_Op_free(&mpi->add_bf16);
    }
    free(mpi->transfers);
    free(mpi);
}

/* MPI has no call that names its transport, so this goes by the hosts and by what was asked for. */
static Status describe(const Group *group, bool is_staged, CommInfo *info) {
    int remote_rank = -1;
    TRY(group_find_odd_rank(group, (uint64_t)group->placement.node, &remote_rank));
    const char *allowed = getenv("OMPI_MCA_btl");
    bool only_tcp = allowed != NULL && allowed[0] != '^' && strstr(allowed, "tcp") != NULL;
    *info = (CommInfo){.name = is_staged ? "mpi-staged" : "mpi", .needs_host = true};
    TEXT_SET(info->transport, "MPI %s",
             remote_rank < 0 ? "shared memory"
             : only_tcp      ? "tcp"
                             : "network");
    TEXT_SET(info->mode, "%sbatch norm on its own communicator",
             is_staged ? "staged through pinned memory, " : "");
    return STATUS_OK;
}

static Status open_channels(MpiComm *mpi, const Group *group, const CommSettings *settings) {
    TRY(group_split(group, 0, &mpi->channels[CHANNEL_GRADIENTS].group));
    TRY(group_split(group, group->rank / settings->statistics_ranks,
                    &mpi->channels[CHANNEL_STATISTICS].group));
    for (int channel = 0; mpi->device->info.asynchronous && channel < CHANNEL_COUNT; channel++) {
        size_t bytes =
            settings->channel_bytes[channel] + (size_t)mpi->transfer_count * STAGING_ALIGNMENT;
        TRY(mpi->device->functions->allocate(mpi->device, MEMORY_SHARED, bytes,
                                             (void **)&mpi->channels[channel].staging));
    }
    return STATUS_OK;
}

Status mpi_open(const Group *group, Device *device, const CommSettings *settings, Comm **comm) {
    static const CommFunctions functions = {close_comm, start_sum, advance, check};
    MpiComm *mpi = NULL;
    TRY(ALLOCATE(mpi, 1));
    bool is_crowded = placement_is_crowded(&group->placement, MAXIMUM(device->info.threads, 1));
    *mpi = (MpiComm){.comm.functions = &functions,
                     .device = device,
                     .patience = is_crowded ? PATIENCE_YIELD : PATIENCE_SPIN,
                     .transfer_count = settings->most_in_flight,
                     .add_fp16 = MPI_OP_NULL,
                     .add_bf16 = MPI_OP_NULL};
    *comm = &mpi->comm;
    TRY(ALLOCATE(mpi->transfers, mpi->transfer_count));
    TRY(MPI_CHECKED(MPI_Op_create(add_fp16, 1, &mpi->add_fp16)));
    TRY(MPI_CHECKED(MPI_Op_create(add_bf16, 1, &mpi->add_bf16)));
    TRY(describe(group, device->info.asynchronous, &mpi->comm.info));
    return open_channels(mpi, group, settings);
}
