add_library(amptrain_model_examples examples.c)
target_link_libraries(amptrain_model_examples PUBLIC amptrain_models amptrain_test_support)

foreach(name graph zoo safetensors checkpoint)
  amptrain_unit_test(models_${name} SOURCES test_${name}.c LIBRARIES amptrain_model_examples)
endforeach()
