//! tilefeed-spdk-io
