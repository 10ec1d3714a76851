add_library(amptrain_data
  array_layout.c arrays.c cifar.c dataset.c folder.c idx.c image_resize.c image_sample.c listing.c
  loader.c mnist.c npy_header.c npy_store.c npy_values.c reader.c search.c synthetic.c)
target_link_libraries(amptrain_data PUBLIC amptrain_core PRIVATE ZLIB::ZLIB Threads::Threads)

# Builds SOURCE.c with its library, or else SOURCE_missing.c, which tells the user what to install.
function(amptrain_data_feature source library found)
  if(${found})
    target_sources(amptrain_data PRIVATE ${source}.c)
    target_link_libraries(amptrain_data PRIVATE amptrain::${library})
  else()
    target_sources(amptrain_data PRIVATE ${source}_missing.c)
  endif()
endfunction()

amptrain_data_feature(npz_store zip AMPTRAIN_HAS_ZIP)
amptrain_data_feature(image_jpeg jpeg AMPTRAIN_HAS_JPEG)
amptrain_data_feature(image_png png AMPTRAIN_HAS_PNG)
