/* The version comes from the top CMakeLists.txt. */
#include "trainer/version.h"

const char *amptrain_version(void) {
    return AMPTRAIN_VERSION;
}
