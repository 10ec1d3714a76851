add_library(amptrain_test_support support/support.c)
target_link_libraries(amptrain_test_support PUBLIC amptrain_core amptrain::cmocka)
target_compile_definitions(amptrain_test_support PUBLIC SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")

# amptrain_test_program(NAME SOURCES ... LIBRARIES ...) builds test_NAME.
function(amptrain_test_program name)
  cmake_parse_arguments(TEST "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(test_${name} ${TEST_SOURCES})
  target_link_libraries(test_${name} PRIVATE amptrain_test_support ${TEST_LIBRARIES})
endfunction()

# amptrain_test(NAME COMMAND ... [RANKS N] [LABELS ...]) registers a test, under mpiexec with RANKS.
function(amptrain_test name)
  cmake_parse_arguments(TEST "" "RANKS" "COMMAND;LABELS" ${ARGN})
  list(POP_FRONT TEST_COMMAND program)
  if(TARGET ${program})
    set(program $<TARGET_FILE:${program}>)
  endif()
  if(TEST_RANKS)
    set(launcher ${MPIEXEC_EXECUTABLE} --oversubscribe --bind-to none -np ${TEST_RANKS})
  endif()
  add_test(NAME ${name} COMMAND ${launcher} ${program} ${TEST_COMMAND})
  # Jobs that start together race to make and remove Open MPI's session folder, unless each has its own.
  # Tests run side by side, so a rank that waits must give up its core.
  # Naming the transport spares each launch a fifth of a second of probing for fabrics.
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS "${TEST_LABELS}"
    ENVIRONMENT "OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1;OMPI_MCA_orte_top_session_dir=/tmp/amptrain-mpi-$ENV{USER}-${name};OMPI_MCA_mpi_yield_when_idle=1;OMPI_MCA_pml=ob1;OMP_WAIT_POLICY=passive;NCCL_SOCKET_IFNAME=lo;XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/test-cache")
endfunction()

# A test program that is run once, without arguments.
function(amptrain_unit_test name)
  amptrain_test_program(${name} ${ARGN})
  amptrain_test(${name} COMMAND test_${name})
endfunction()

foreach(area core device comm data models profile config plan fuzz install run cli faults scaling experiments formats)
  add_subdirectory(${area})
endforeach()
if(AMPTRAIN_HAS_CUDA)
  add_subdirectory(cuda)
endif()
