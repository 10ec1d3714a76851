amptrain_test_program(collectives SOURCES collectives_test.c LIBRARIES amptrain_comm)
amptrain_test(collectives COMMAND test_collectives RANKS 4)
amptrain_unit_test(nccl_log SOURCES nccl_log_test.c LIBRARIES amptrain_comm)
