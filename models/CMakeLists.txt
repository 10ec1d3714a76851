add_library(amptrain_models
  graph.c layer_types.c parameters.c shapes.c
  zoo.c zoo_resnet.c zoo_unet.c zoo_vgg.c
  checkpoint.c contents_list.c contents_load.c safetensors_read.c safetensors_write.c storage.c
  weights.c)
target_link_libraries(amptrain_models PUBLIC amptrain_core
                      PRIVATE amptrain::jansson Threads::Threads ZLIB::ZLIB)
