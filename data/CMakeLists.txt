add_library(amptrain_data cifar.c dataset.c idx.c loader.c mnist.c reader.c search.c synthetic.c)
target_link_libraries(amptrain_data PUBLIC amptrain_core PRIVATE ZLIB::ZLIB Threads::Threads)
