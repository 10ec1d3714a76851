add_library(amptrain_test_simulation simulation.c)
target_link_libraries(amptrain_test_simulation PUBLIC amptrain_profile amptrain_test_support)

foreach(name attribution comparison findings run_folder)
  amptrain_unit_test(profile_${name} SOURCES test_${name}.c LIBRARIES amptrain_test_simulation)
endforeach()
