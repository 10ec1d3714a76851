add_library(fault_shim MODULE shim.c)
target_link_libraries(fault_shim PRIVATE MPI::MPI_C)

# fault_test(NAME DEVICE CASES ... [OVERRIDES ...] [LABELS ...])
function(fault_test name device)
  cmake_parse_arguments(FAULT "" "" "CASES;OVERRIDES;LABELS" ${ARGN})
  list(JOIN FAULT_CASES "," cases)
  amptrain_test(${name} LABELS ${FAULT_LABELS}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/faults.sh $<TARGET_FILE:amptrain> ${MPIEXEC_EXECUTABLE}
            $<TARGET_FILE:fault_shim> ${device} ${cases} ${FAULT_OVERRIDES})
endfunction()

fault_test(faults_hangs cpu CASES
  a_stopped_rank_is_named a_stopped_rank_0_is_named a_hung_kernel_is_named
  an_endless_loader_is_named a_rank_that_skips_a_collective_is_named
  a_hang_ends_without_threads_in_mpi a_dead_rank_ends_the_job a_slow_checkpoint_is_no_hang
  a_long_step_of_one_rank_is_no_hang)
if(AMPTRAIN_HAS_NCCL)
  fault_test(faults_nccl_graph cuda CASES a_stopped_rank_is_named OVERRIDES comm.backend=nccl
             LABELS gpu)
endif()
