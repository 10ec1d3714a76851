amptrain_unit_test(scaling_projection SOURCES test_projection.c example.c LIBRARIES amptrain_profile)
amptrain_unit_test(scaling_study SOURCES test_study.c example.c LIBRARIES amptrain_profile)
amptrain_unit_test(scaling_doctor SOURCES test_doctor.c LIBRARIES amptrain_commands)
amptrain_test_program(scaling_ring SOURCES test_ring.c LIBRARIES amptrain_comm)
amptrain_test(scaling_ring COMMAND test_scaling_ring RANKS 3)
foreach(name commands two_nodes slurm)
  amptrain_test(scaling_${name}
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.sh" $<TARGET_FILE:amptrain>)
endforeach()
