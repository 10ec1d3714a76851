add_library(amptrain_models
  graph.c layer_types.c parameters.c shapes.c weights.c
  zoo.c zoo_resnet.c zoo_unet.c zoo_vgg.c)
target_link_libraries(amptrain_models PUBLIC amptrain_core PRIVATE amptrain::jansson Threads::Threads)
