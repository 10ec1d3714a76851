/* Batch norm's sums over peer memory, and the stand-in for a collective.
 *
 * In a peer sum each thread owns one value. It stores that into its rank's row of every peer's
 * mailbox, then polls the peers' rows of its own mailbox, so an exchange is one trip over the link
 * and no read crosses it. A block depends only on the same block of its peers, never on its own
 * grid, and counts its exchanges on the device, so a graph can replay it. Exchanges alternate
 * between two halves of the mailbox: a rank can be only one exchange ahead of a peer, since it
 * needs that peer's values to end one.
 *
 * Both kernels admit their successor first. They stand between a convolution that made the sums and
 * one that needs them, and the latter's launch and first loads then overlap the exchange. */
#include <algorithm>

#include "device/cuda/collectives/kernels.h"
#include "device/cuda/kernels/stamp.cuh"

namespace {

constexpr uint32_t POLLS_PER_CLOCK_READ = 64;
/* Only after this long does a sum touch the host's memory, which would slow a healthy one. */
constexpr int64_t LONG_WAIT_NS = 1000000;

DEVICE_INLINE void take_stamp(int64_t *stamps, int index, int64_t now_ns) {
    if (stamps != nullptr && blockIdx.x == 0 && threadIdx.x == 0) {
        static_cast<volatile int64_t *>(stamps)[index] = now_ns;
    }
}

DEVICE_INLINE void store_words(PeerWord *target, double value, uint32_t sequence) {
    asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %2};"
                 :
                 : "l"(target), "r"(__double2loint(value)), "r"(sequence),
                   "r"(__double2hiint(value))
                 : "memory");
}

DEVICE_INLINE uint4 load_words(const PeerWord *source) {
    uint4 words;
    asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(source)
                 : "memory");
    return words;
}

DEVICE_INLINE size_t locate_words(const PeerGroup &group, uint32_t sequence, int sender,
                                  uint32_t index) {
    return 2 * (((size_t)(sequence % 2) * group.ranks + sender) * group.capacity + index);
}

/* All rows are polled together, so that their loads are in flight at once. */
DEVICE_INLINE double gather_sum(const PeerSum &job, uint32_t sequence, uint32_t index, double own,
                                int64_t begin_ns) {
    const PeerGroup &group = job.group;
    volatile int32_t *missed_rank = group.missed_rank;
    const PeerWord *mailbox = nullptr;
#pragma unroll
    for (int rank = 0; rank < PEER_MAX_RANKS; rank++) {
        mailbox = rank == group.rank ? group.mailboxes[rank] : mailbox;
    }
    for (uint32_t polls = 1;; polls++) {
        uint4 rows[PEER_MAX_RANKS] = {};
#pragma unroll
        for (int rank = 0; rank < PEER_MAX_RANKS; rank++) {
            if (rank < group.ranks && rank != group.rank) {
                rows[rank] = load_words(mailbox + locate_words(group, sequence, rank, index));
            }
        }
        int missing = -1;
        double total = 0;
#pragma unroll
        for (int rank = 0; rank < PEER_MAX_RANKS; rank++) {
            if (rank < group.ranks) {
                bool is_own = rank == group.rank;
                bool has_come = is_own || (rows[rank].y == sequence && rows[rank].w == sequence);
                double value = is_own ? own : __hiloint2double(rows[rank].z, rows[rank].x);
                missing = has_come ? missing : rank;
                total = rank == 0 ? value : total + value;
            }
        }
        if (missing < 0) {
            return total;
        }
        int64_t waited_ns = polls % POLLS_PER_CLOCK_READ == 0 ? clock_read_ns() - begin_ns : 0;
        if (waited_ns <= LONG_WAIT_NS) {
            continue;
        }
        take_stamp(job.watched_stamps, 0, begin_ns);
        if (waited_ns > group.deadline_ns || *missed_rank != 0) {
            group.counters[0] = 1;
            *missed_rank = 1 + missing;
            return NAN;
        }
    }
}

__global__ void __launch_bounds__(PEER_BLOCK_VALUES) peer_sum(PeerSum job) {
    const PeerGroup &group = job.group;
    kernel_admit_successor();
    kernel_await_predecessor();
    int64_t begin_ns = clock_read_ns();
    take_stamp(job.stamps, 0, begin_ns);
    uint32_t index = blockIdx.x * PEER_BLOCK_VALUES + threadIdx.x;
    uint32_t sequence = group.counters[1 + blockIdx.x] + 1;
    bool has_failed = group.counters[0] != 0;
    if (index < job.count) {
        double own = job.values[index];
#pragma unroll
        for (int rank = 0; rank < PEER_MAX_RANKS; rank++) {
            if (rank < group.ranks && rank != group.rank && !has_failed) {
                store_words(group.mailboxes[rank] +
                                locate_words(group, sequence, group.rank, index),
                            own, sequence);
            }
        }
        job.values[index] = has_failed ? NAN : gather_sum(job, sequence, index, own, begin_ns);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        group.counters[1 + blockIdx.x] = sequence;
    }
    int64_t end_ns = clock_read_ns();
    take_stamp(job.stamps, 1, end_ns);
    if (end_ns - begin_ns > LONG_WAIT_NS) {
        take_stamp(job.watched_stamps, 1, end_ns);
    }
}

__global__ void __launch_bounds__(PEER_BLOCK_VALUES) stand_in(StandIn job) {
    if (job.multiprocessors == 0) { /* NCCL's kernels admit none */
        kernel_admit_successor();
    }
    kernel_await_predecessor();
    int64_t begin_ns = clock_read_ns();
    take_stamp(job.stamps, 0, begin_ns);
    for (uint32_t index = blockIdx.x * blockDim.x + threadIdx.x; index < job.count;
         index += gridDim.x * blockDim.x) {
        job.values[index] *= job.factor;
    }
    int64_t now_ns = begin_ns;
    while (threadIdx.x == 0 && now_ns - begin_ns < job.duration_ns) {
        now_ns = clock_read_ns();
    }
    take_stamp(job.stamps, 1, now_ns);
}

} // namespace

cudaError_t peer_sum_launch(const LaunchContext *context, const PeerSum *sum) {
    if (sum->count < 1 || sum->count > sum->group.capacity) {
        return cudaErrorInvalidValue;
    }
    return launch_kernel(context, peer_sum, divide_up(sum->count, PEER_BLOCK_VALUES), *sum,
                         PEER_BLOCK_VALUES);
}

/* NCCL's blocks fill a multiprocessor with their registers; these do with their shared memory. */
cudaError_t stand_in_launch(const LaunchContext *context, const StandIn *job) {
    if (job->multiprocessors == 0) {
        return launch_kernel(context, stand_in,
                             std::max(divide_up(job->count, PEER_BLOCK_VALUES), 1U), *job,
                             power_of_two_reaching(job->count, PEER_BLOCK_VALUES));
    }
    cudaError_t error = cudaFuncSetAttribute(stand_in, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             context->shared_limit_bytes);
    if (error != cudaSuccess) {
        return error;
    }
    LaunchContext plain = *context;
    plain.dependent_launch = false;
    return launch_kernel(&plain, stand_in, std::min(job->multiprocessors, context->multiprocessors),
                         *job, PEER_BLOCK_VALUES, context->shared_limit_bytes);
}
