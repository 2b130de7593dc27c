/* Only preprocessed: the build script reads the last line. */
#include <spdk/version.h>
release SPDK_VERSION_MAJOR SPDK_VERSION_MINOR
