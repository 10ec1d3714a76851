add_library(amptrain_test_planning planned.c random_network.c)
target_link_libraries(amptrain_test_planning PUBLIC amptrain_run amptrain_test_support)

foreach(name equivalence fusion structure verifier)
  amptrain_unit_test(plan_${name} SOURCES ${name}_test.c LIBRARIES amptrain_test_planning)
endforeach()
