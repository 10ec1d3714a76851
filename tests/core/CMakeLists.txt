foreach(module files number sampling step_state text)
  amptrain_unit_test(core_${module} SOURCES ${module}.c)
endforeach()
